import type { OutputPlan } from '../engine/plan.ts';
import type { NamedTrial } from '../engine/run-trial.ts';
import type { Calibrator } from '../operations/quantize-feedback.ts';
import type { Context } from '../runtime/events.ts';
import type { Source } from '../sources/source.ts';
import type { Importances } from './gguf/importance.ts';
import type { GgufSource } from './gguf/source.ts';

/** What all the targets of one job share. */
export interface Planning {
  source: Source;
  /** Importances from the built-in text, for a preset that needs them. `output` is where that preset goes. */
  calibrate(model: GgufSource, output: string): Promise<Importances>;
  /** Present in a calibrated job. Without `model`, it reads the source as one. */
  calibrator: ((model?: GgufSource) => Promise<Calibrator>) | undefined;
  context: Context;
  /** Where an output goes, given what it is called by default. */
  pathFor(name: string): string;
  maxShardSize: number | undefined;
  /** Runs trials and gives each one's winner. */
  measure(trials: NamedTrial[]): Promise<number[]>;
  /** Makes something once for all the targets that ask for it by the same function. */
  shared<T>(make: (planning: Planning) => Promise<T>): Promise<T>;
}

/** One item of --to, with its options checked. */
export interface Target {
  name: string;
  /** It writes files, not a folder. */
  isFile: boolean;
  /** It cannot be made without error feedback. */
  needsCalibration?: boolean;
  plan(planning: Planning): Promise<OutputPlan[]>;
}
