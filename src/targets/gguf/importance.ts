import type { Importance } from '../../encoders/blocks.ts';
import { type GgufMetadata, gguf } from '../../formats/gguf/values.ts';
import type { Imatrix } from '../../formats/imatrix.ts';
import { listOf, modelError } from '../../runtime/errors.ts';
import { type Context, notify } from '../../runtime/events.ts';
import { product } from '../../runtime/sizes.ts';
import type { GgufSource } from './source.ts';

export interface ImatrixOptions {
  /** An importance matrix from llama-imatrix, as GGUF or .dat. */
  imatrix?: string | undefined;
  /** Use it only for tensors whose names contain one of these. */
  includeWeights?: readonly string[] | undefined;
  /** Do not use it for tensors whose names contain one of these. */
  excludeWeights?: readonly string[] | undefined;
}

/** An importance matrix that has been checked against a model. */
export interface Importances {
  byTensor: Map<string, Importance>;
  metadata: GgufMetadata;
}

/** Returns how many of a tensor's matrices calibration never reached. */
async function checkValues(
  { file }: Imatrix,
  name: string,
  offset: number,
  matrices: number,
  columns: number,
): Promise<number> {
  let unseen = 0;
  for (let matrix = 0; matrix < matrices; matrix++) {
    const sums = new Float32Array((await file.read(offset + matrix * columns * 4, columns * 4)).buffer);
    const bad = sums.findIndex((value) => !(value >= 0 && value < Number.POSITIVE_INFINITY));
    if (bad >= 0)
      throw modelError(`${file.location} holds ${sums[bad]} for column ${bad} of ${name}. Compute it again.`);
    if (sums.every((value) => value === 0)) unseen++;
  }
  return unseen;
}

function imatrixKeys(
  fileName: string,
  entries: number,
  { dataset, chunks }: Pick<Imatrix, 'dataset' | 'chunks'>,
): GgufMetadata {
  // Only the last part of each path: the rest would publish the user's folders.
  const metadata = new Map([
    ['quantize.imatrix.file', gguf.string(fileName)],
    ['quantize.imatrix.entries_count', gguf.u32(entries)],
  ]);
  if (dataset) metadata.set('quantize.imatrix.dataset', gguf.string(dataset.replace(/^.*[\\/]/, '')));
  if (chunks) metadata.set('quantize.imatrix.chunks_count', gguf.u32(chunks));
  return metadata;
}

export const OWN_IMATRIX = 'imatrix.gguf';
/** Present in a file that was rounded with error feedback. The number is the version of this record. */
export const FEEDBACK_KEY = 'bitpress.feedback.1';

/** They give the same plan as real ones would, but for the weights' values. */
export function neutralImportances(tensors: string[], about: Pick<Imatrix, 'dataset' | 'chunks'>): Importances {
  return {
    byTensor: new Map(tensors.map((name) => [name, { values: new Float32Array() }])),
    metadata: imatrixKeys(OWN_IMATRIX, tensors.length, about),
  };
}

export async function matchImatrix(
  imatrix: Imatrix,
  { tensors }: GgufSource,
  { includeWeights = [''], excludeWeights = [] }: ImatrixOptions,
  context: Context,
): Promise<Importances> {
  const { location } = imatrix.file;
  const byTensor = new Map<string, Importance>();
  const uncovered: string[] = [];
  const coverage = { matrices: 0, unseen: 0 };
  for (const { name, shape, imatrixName = name } of tensors) {
    const isNamed = (part: string) => imatrixName.includes(part);
    if (!includeWeights.some(isNamed) || excludeWeights.some(isNamed)) continue;
    const entry = imatrix.entries.get(imatrixName);
    if (!entry && shape.length > 1 && /^blk\..*(?<!norm|conv1d)\.weight$/.test(name)) uncovered.push(name);
    if (!entry) continue;
    const [columns, matrices] = [shape.at(-1) ?? 1, product(shape.slice(0, -2))];
    if (entry.count !== columns * matrices) {
      if (name === 'token_embd.weight') continue;
      throw modelError(
        `${location} has ${entry.count} values for ${name}, which needs ${columns * matrices}. It was made for another model.`,
      );
    }
    coverage.matrices += matrices;
    coverage.unseen += await checkValues(imatrix, name, entry.offset, matrices, columns);
    byTensor.set(name, { location, offset: entry.offset, matrixRows: shape.at(-2) ?? 1 });
  }
  if (byTensor.size === 0)
    throw modelError(
      `${location} names none of this model's tensors that it may be used for. Check that it was made for this model.`,
    );
  if (uncovered.length > 0)
    notify(context, `The importance matrix has nothing for ${listOf(uncovered, 4)}: their columns count equally.`);
  if (coverage.unseen > 0) {
    notify(
      context,
      `Calibration never reached ${coverage.unseen} of ${coverage.matrices} matrices or experts: their columns count equally.`,
    );
  }
  return { byTensor, metadata: imatrixKeys(imatrix.file.name, imatrix.entries.size, imatrix) };
}
