import { BitpressError } from '../runtime/errors.ts';

/**
 * - `file`: a shard is missing, cut short, overlaps itself or holds a key twice.
 * - `index`, `prefix`, `splits`, `skip-list`, `stranded`: what `repair` can mend.
 * - `quantization`: the config and the packed tensors disagree in another way.
 * - `norm`, `vocabulary`, `layers`: the model contradicts itself.
 * - `zeros`, `non-finite`: values are damaged.
 * - `original`: a tensor is missing or far from the original's.
 */
export type FaultKind =
  | 'file'
  | 'index'
  | 'prefix'
  | 'splits'
  | 'skip-list'
  | 'stranded'
  | 'quantization'
  | 'norm'
  | 'vocabulary'
  | 'layers'
  | 'zeros'
  | 'non-finite'
  | 'original';

export interface Fault {
  kind: FaultKind;
  message: string;
  tensor?: string;
  /** The first and the last row that it touches. */
  rows?: [number, number];
}

export const isMendable = ({ kind }: Fault) => ['index', 'prefix', 'splits', 'skip-list', 'stranded'].includes(kind);

/** The result; or nothing, and a fault for each line of the refusal, if the model is to blame. */
export async function orFaults<T>(kind: FaultKind, faults: Fault[], action: () => Promise<T>): Promise<T | undefined> {
  try {
    return await action();
  } catch (error) {
    if (!(error instanceof BitpressError && error.kind === 'model')) throw error;
    faults.push(...error.message.split(/\n(?! )/).map((message) => ({ kind, message })));
    return undefined;
  }
}

export const rowsText = ([first, last]: [number, number]) =>
  first === last ? `row ${first}` : `rows ${first} to ${last}`;
