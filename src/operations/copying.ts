// What the verbs that copy tensors share.
import type { Checkpoint } from '../checkpoint/checkpoint.ts';
import { isPipeline, openCheckpoint } from '../checkpoint/open.ts';
import { Job } from '../engine/job.ts';
import type { OutputPlan } from '../engine/plan.ts';
import type { InputFile } from '../io/input-file.ts';
import { findPlace, type Place } from '../io/place.ts';
import { usageError } from '../runtime/errors.ts';
import { KiB, sum } from '../runtime/sizes.ts';
import { checkLimits, type Operation, type Watched, type WriteOptions } from './operation.ts';
import { outputPath } from './quantize-options.ts';

export interface CopyOptions extends WriteOptions, Watched {
  /** A GGUF file, a safetensors file, or a folder. */
  output: string;
}

export interface CopyResult {
  files: { path: string; bytes: number }[];
  tensorCount: number;
  notices: string[];
}

export async function findOne(source: string, operation: Operation): Promise<Place> {
  const place = await findPlace(source, operation, operation.resources);
  if (isPipeline(place))
    throw usageError(`${place.folder.label} is a pipeline. Give the folder of one of its components.`);
  return place;
}

export const openOne = async (source: string, operation: Operation) =>
  openCheckpoint(await findOne(source, operation), operation);

/** A GGUF file that is sent to a folder keeps its name. */
export function pathFor({ output }: CopyOptions, { metadata, files, name }: Checkpoint): string {
  if (!output) throw usageError('Say where to write, with -o.');
  return outputPath(output, metadata ? `${(files[0] ?? name).replace(/(-\d+-of-\d+)?\.gguf$/i, '')}.gguf` : name, 1);
}

export const inputsOf = (...places: Pick<Place, 'folder'>[]) =>
  places.flatMap(({ folder }) => [...folder.opened.values()]);

export async function writeCopy(
  plan: OutputPlan,
  inputs: InputFile[],
  options: WriteOptions,
  operation: Operation,
  tensorCount = plan.tensors.length,
) {
  const planningBytes = 3 * sum(plan.files, ({ header }) => header.length) + plan.tensors.length * 4 * KiB;
  await new Job([plan], inputs, { ...checkLimits(options), force: options.force ?? false, planningBytes }).run(
    operation,
  );
  return { files: plan.files.map(({ path, size }) => ({ path, bytes: size })), tensorCount };
}
