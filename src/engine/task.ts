import { closeSync, openSync } from 'node:fs';
import { type ReadBytes, ViewReader } from '../checkpoint/view-reader.ts';
import type { Kernels } from '../codecs/kernels.ts';
import type { StepsTask } from '../compute/cpu/run-steps.ts';
import { runSteps } from '../compute/cpu/run-steps.ts';
import type { Measures } from '../encoders/encoder.ts';
import { isRemote } from '../io/input-file.ts';
import { readExactly } from '../io/local-file.ts';
import type { ComparisonResult, ComparisonTask } from './run-comparison.ts';
import { runComparison } from './run-comparison.ts';
import { runSample, type SampleTask } from './run-sample.ts';
import type { ScanResult, ScanTask } from './run-scan.ts';
import { runScan } from './run-scan.ts';
import { runTile, type TileResult, type TileTask } from './run-tile.ts';
import { runTrial, type TrialTask } from './run-trial.ts';

/** All that a thread is ever asked to do. */
export type Task = TileTask | TrialTask | SampleTask | ScanTask | ComparisonTask | StepsTask;
export type ResultOf<T extends Task> = {
  tile: TileResult[];
  trial: number;
  sample: Measures[];
  scan: ScanResult;
  comparison: ComparisonResult;
  steps: unknown;
}[T['kind']];

const RUNNERS = {
  tile: runTile,
  trial: runTrial,
  sample: runSample,
  scan: runScan,
  comparison: runComparison,
  steps: runSteps,
};

/** A thread reads files on disk itself; streamed ones come through `readStreamed`. */
export async function runTask(kernels: Kernels, task: Task, readStreamed: ReadBytes): Promise<ResultOf<Task>> {
  using _ = kernels.scope();
  using files = new DisposableStack();
  const descriptors = new Map<string, number>();
  const open = (path: string) => files.adopt(openSync(path, 'r'), closeSync);
  const reader = new ViewReader(kernels, (location, offset, into) =>
    isRemote(location)
      ? readStreamed(location, offset, into)
      : readExactly(descriptors.getOrInsertComputed(location, open), location, offset, into),
  );
  return await RUNNERS[task.kind](reader, task as never);
}
