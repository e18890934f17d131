import { statSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { usageError } from '../runtime/errors.ts';
import type { NoticeEvent, ProgressEvent } from '../runtime/events.ts';
import { parseSize } from '../runtime/sizes.ts';
import type { GgufOptions } from '../targets/gguf/target.ts';
import type { SdnqOptions } from '../targets/sdnq/recipe.ts';
import type { QuantizeResult } from './quantize-result.ts';

/** Sent once the whole job is planned, before anything is written. */
export interface PlanEvent {
  type: 'plan';
  plan: QuantizeResult;
}

export type QuantizeEvent = PlanEvent | ProgressEvent | NoticeEvent;

export interface QuantizeOptions extends GgufOptions, SdnqOptions {
  /** A folder, a safetensors, PyTorch or GGUF file, or a Hub id: `owner/name[@revision][:file]`. */
  source: string;
  /** One or more targets, such as `q4_k_m`, `sdnq:uint4` or `hf:bf16`. The source is read once for all of them. */
  to: string | readonly string[];
  /** The file or folder to write; with several targets, a folder to hold them. Default: the current folder. */
  output?: string | undefined;
  /** A PEFT LoRA adapter to merge on the way: a folder or a Hub id. */
  lora?: string | undefined;
  /** Split the output into files of at most this size: bytes, or text such as `5GB`. */
  maxShardSize?: number | string | undefined;
  /** Use no more memory than this: bytes, or text such as `512MiB`. */
  memory?: number | string | undefined;
  /** Default: one for each core, as far as memory allows. */
  threads?: number | undefined;
  /** Plan the job and write nothing. */
  dryRun?: boolean | undefined;
  /** Replace outputs that exist. */
  force?: boolean | undefined;
  /** Stops the job, which rejects with the signal's reason. The same call resumes it. */
  signal?: AbortSignal | undefined;
  onEvent?: ((event: QuantizeEvent) => void) | undefined;
}

const MOST_THREADS = 1024;

/** The options that can be judged without the model, checked and in their plain form. */
export function checkOptions(options: QuantizeOptions) {
  const { source, threads, memory, maxShardSize } = options;
  if (!source) throw usageError('Give a source: a folder, a file, or a Hub id such as owner/name.');
  if (threads !== undefined && !(Number.isInteger(threads) && threads >= 1 && threads <= MOST_THREADS)) {
    throw usageError(`--threads must be a whole number from 1 to ${MOST_THREADS}.`);
  }
  return {
    threads,
    memory: memory === undefined ? undefined : parseSize(memory, '--memory'),
    maxShardSize: maxShardSize === undefined ? undefined : parseSize(maxShardSize, '--max-shard-size'),
  };
}

/** With one target `output` is the output itself, unless the target is a file and `output` names a folder. */
export function outputPath(output: string | undefined, name: string, targets: number): string {
  const namesFolder = (path: string) => /[\\/]$/.test(path) || statSync(path, { throwIfNoEntry: false })?.isDirectory();
  const isItself = output && targets === 1 && !(name.endsWith('.gguf') && namesFolder(output));
  return resolve(isItself ? output : join(output ?? '.', name));
}
