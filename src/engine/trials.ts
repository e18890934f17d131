import { sizeOf } from '../checkpoint/view.ts';
import type { InputFile } from '../io/input-file.ts';
import type { Context } from '../runtime/events.ts';
import { progressMeter } from '../runtime/progress.ts';
import { sum } from '../runtime/sizes.ts';
import type { TrialTask } from './run-trial.ts';
import { startRunner } from './tile-runner.ts';

export type NamedTrial = TrialTask & { name: string };

/** The measuring pass: each trial's winner, for a planner whose choices need numbers. */
export async function runTrials(
  trials: readonly NamedTrial[],
  inputs: Iterable<InputFile>,
  threads: number,
  context: Context,
): Promise<number[]> {
  const weights = sum(trials, ({ view }) => sizeOf(view));
  await using runner = await startRunner(weights, threads, inputs);
  const advance = progressMeter('measuring', weights, 0, context);
  const winners: number[] = [];
  const queue = trials.entries();
  const lanes = Array.from({ length: runner.depth }, async () => {
    for (const [index, trial] of queue) {
      context.signal.throwIfAborted();
      winners[index] = await runner.run(trial);
      advance(sizeOf(trial.view), trial.name);
    }
  });
  await Promise.all(lanes);
  return winners;
}
