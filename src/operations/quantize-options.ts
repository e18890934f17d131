import { statSync } from 'node:fs';
import { join, resolve } from 'node:path';
import type { ForwardOptions } from '../calibration/settings.ts';
import type { ReportOptions } from '../report/file.ts';
import type { NoticeEvent, ProgressEvent } from '../runtime/events.ts';
import type { BudgetOptions } from '../targets/budget/budget.ts';
import type { GgufOptions } from '../targets/gguf/target.ts';
import type { QuipOptions } from '../targets/quip/plan.ts';
import type { SdnqOptions } from '../targets/sdnq/recipe.ts';
import type { SourceOption, Watched, WriteOptions } from './operation.ts';
import type { QuantizeResult } from './quantize-result.ts';

/** Sent once the whole job is planned, before anything is written. */
export interface PlanEvent {
  type: 'plan';
  plan: QuantizeResult;
}

export type QuantizeEvent = PlanEvent | ProgressEvent | NoticeEvent;

export interface QuantizeOptions
  extends SourceOption,
    WriteOptions,
    GgufOptions,
    SdnqOptions,
    QuipOptions,
    BudgetOptions,
    ReportOptions,
    ForwardOptions,
    Watched<QuantizeEvent> {
  /** One or more targets, such as `q4_k_m`, `sdnq:uint4` or `hf:bf16`. The source is read once for all of them. */
  to: string | readonly string[];
  /** The file or folder to write; with several targets, a folder to hold them. Default: the current folder. */
  output?: string | undefined;
  /** A PEFT LoRA adapter to merge on the way: a folder or a Hub id. */
  lora?: string | undefined;
  /**
   * Round with error feedback. It learns from a text file, from a folder of saved Hessians, or with `true` from the
   * built-in text. A budget, folded scales and QuIP# imply it.
   */
  calibrate?: boolean | string | undefined;
  /** The share of each Hessian's diagonal to add to it. Default: chosen for each matrix. */
  damping?: number | undefined;
  /** Plan the job and write nothing. */
  dryRun?: boolean | undefined;
  /** Have workers encode the tiles, through this Redis or Valkey server: `redis://[user:password@]host[:port][/database]`. */
  queue?: string | undefined;
  /** Verify the outputs and upload them to this repo, `owner/name`, in one commit. */
  push?: string | undefined;
  /** Make a new repo public. */
  public?: boolean | undefined;
}

/** With one target `output` is the output itself, unless the target is a file and `output` names a folder. */
export function outputPath(output: string | undefined, name: string, targets: number): string {
  const namesFolder = (path: string) => /[\\/]$/.test(path) || statSync(path, { throwIfNoEntry: false })?.isDirectory();
  const isItself = output && targets === 1 && !(/\.(gguf|safetensors)$/i.test(name) && namesFolder(output));
  return resolve(isItself ? output : join(output ?? '.', name));
}
