import { partsOf } from '../checkpoint/parts.ts';
import type { TensorDistance } from '../checks/distances.ts';
import { examine, readingThreads } from '../checks/examine.ts';
import { type Fault, isMendable, orFaults } from '../checks/fault.ts';
import { lenientOpener } from '../checks/gguf-splits.ts';
import { findPlace } from '../io/place.ts';
import { sum } from '../runtime/sizes.ts';
import {
  checkLimits,
  type LimitOptions,
  type Operation,
  operate,
  type SourceOption,
  type Watched,
} from './operation.ts';

export interface VerifyOptions extends SourceOption, LimitOptions, Watched {
  /** The model that it was made from, in any format, to compare every value with. */
  against?: string | undefined;
}

export interface VerifyResult {
  model: string;
  /** Empty if the model is sound. */
  faults: (Fault & { mendable: boolean })[];
  tensorCount: number;
  bytes: number;
  /** With `against`: each tensor's distance from the original's. */
  errors?: TensorDistance[];
  notices: string[];
}

export async function verifyWithin(options: VerifyOptions, operation: Operation) {
  const threads = readingThreads(checkLimits(options));
  const place = await findPlace(options.source, operation, operation.resources);
  if (options.against !== undefined) await findPlace(options.against, operation, operation.resources);
  const faults: Fault[] = [];
  const checkpoints = [];
  for (const part of (await orFaults('file', faults, () => partsOf(place))) ?? []) {
    const own: Fault[] = [];
    const found = await examine(part, threads, operation, lenientOpener(own));
    faults.push(
      ...[...own, ...found.faults].map((fault) => ({
        ...fault,
        message: part.path ? `${part.name}: ${fault.message}` : fault.message,
      })),
    );
    if (found.checkpoint) checkpoints.push({ ...found.checkpoint, path: part.path });
  }
  const canCompare =
    options.against !== undefined && !faults.some(({ kind }) => ['file', 'splits', 'quantization'].includes(kind));
  const compared = canCompare
    ? await (await import('../checks/original.ts')).againstOriginal(
        options.source,
        options.against as string,
        threads,
        operation,
      )
    : undefined;
  const tensors = checkpoints.flatMap((checkpoint) => [...checkpoint.tensors.values()]);
  const result = {
    model: place.file ?? place.name,
    faults: [...faults, ...(compared?.faults ?? [])].map((fault) => ({ ...fault, mendable: isMendable(fault) })),
    tensorCount: tensors.length,
    bytes: sum(tensors, ({ bytes }) => bytes),
    ...(compared && { errors: compared.errors }),
  };
  return { result, place, checkpoints };
}

/** Reads a whole model and lists its faults. It rejects only when the model cannot be reached. */
export function verify(options: VerifyOptions): Promise<VerifyResult> {
  return operate(options, async (operation) => (await verifyWithin(options, operation)).result);
}
