import { statSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { usageError } from '../runtime/errors.ts';
import type { NoticeEvent, ProgressEvent } from '../runtime/events.ts';
import { parseSize } from '../runtime/sizes.ts';
import { PRESETS, type Preset, presetNamed } from '../targets/gguf/presets.ts';
import type { QuantizeResult } from './quantize-result.ts';

/** Sent once the whole job is planned, before anything is written. */
export interface PlanEvent {
  type: 'plan';
  plan: QuantizeResult;
}

export type QuantizeEvent = PlanEvent | ProgressEvent | NoticeEvent;

export interface QuantizeOptions {
  /** A folder, a safetensors or GGUF file, or a Hub id: `owner/name[@revision][:file]`. */
  source: string;
  /** One or more of llama.cpp's presets, such as `q4_k_m`. The source is read once for all of them. */
  to: string | readonly string[];
  /** The file to write, or a folder to write into. Default: the current folder. */
  output?: string | undefined;
  /** An importance matrix from llama-imatrix, as GGUF or .dat. */
  imatrix?: string | undefined;
  /** Split the output into files of at most this size: bytes, or text such as `5GB`. */
  maxShardSize?: number | string | undefined;
  /** Use no more memory than this: bytes, or text such as `512MiB`. */
  memory?: number | string | undefined;
  /** Default: one for each core, as far as memory allows. */
  threads?: number | undefined;
  /** llama.cpp's name for the tokenizer's splitting rules, for when they are not recognised. */
  preTokenizer?: string | undefined;
  /** Accept a source that is already quantized. */
  allowRequantize?: boolean | undefined;
  /** Refuse to fall back to a larger type where a tensor's width does not suit the preset. */
  strict?: boolean | undefined;
  /** Plan the job and write nothing. */
  dryRun?: boolean | undefined;
  /** Replace outputs that exist. */
  force?: boolean | undefined;
  /** Stops the job, which rejects with the signal's reason. The same call resumes it. */
  signal?: AbortSignal | undefined;
  onEvent?: ((event: QuantizeEvent) => void) | undefined;
}

const MOST_THREADS = 1024;

function presetsOf({ to, imatrix }: QuantizeOptions): Preset[] {
  const names = [to ?? []]
    .flat()
    .flatMap((list) => list.split(',').map((name) => name.trim()))
    .filter(Boolean);
  const choices = `Choose from ${PRESETS.map(({ name }) => name.toLowerCase()).join(', ')}.`;
  if (names.length === 0) throw usageError(`--to needs a target. ${choices}`);
  const presets = names.map((name) => {
    const preset = presetNamed(name);
    if (!preset) throw usageError(`"${name}" is not a target. ${choices}`);
    if (preset.needsImatrix && !imatrix)
      throw usageError(`${preset.name} is too coarse without an importance matrix. Add --imatrix, or use q2_k.`);
    return preset;
  });
  return [...new Set(presets)];
}

/** The options that can be judged without the model, checked and in their plain form. */
export function checkOptions(options: QuantizeOptions) {
  const { source, threads, memory, maxShardSize } = options;
  if (!source) throw usageError('Give a source: a folder, a file, or a Hub id such as owner/name.');
  if (threads !== undefined && !(Number.isInteger(threads) && threads >= 1 && threads <= MOST_THREADS)) {
    throw usageError(`--threads must be a whole number from 1 to ${MOST_THREADS}.`);
  }
  const presets = presetsOf(options);
  if (presets.length > 1 && /\.gguf$/i.test(options.output ?? '')) {
    throw usageError(`With several targets, -o names a folder, and ${options.output} looks like a file.`);
  }
  return {
    presets,
    threads,
    memory: memory === undefined ? undefined : parseSize(memory, '--memory'),
    maxShardSize: maxShardSize === undefined ? undefined : parseSize(maxShardSize, '--max-shard-size'),
  };
}

/** `output` is the file itself only for a single target, and only if it does not name a folder. */
export function outputPath(output: string | undefined, modelName: string, target: string, targets: number): string {
  const isFile =
    output && targets === 1 && !/[\\/]$/.test(output) && !statSync(output, { throwIfNoEntry: false })?.isDirectory();
  return resolve(isFile ? output : join(output ?? '.', `${modelName || 'model'}-${target}.gguf`));
}
