import type { Sensitivities } from '../../calibration/survey.ts';
import { picked, type View } from '../../checkpoint/view.ts';
import type { Measures } from '../../encoders/encoder.ts';
import type { Encoding } from '../../encoders/index.ts';
import type { SampleTask } from '../../engine/run-sample.ts';
import { sum } from '../../runtime/sizes.ts';

/** What a run of the model has shown, and the means to try encodings on samples. */
export interface Survey {
  sensitivities: Sensitivities;
  sample(tasks: (SampleTask & { name: string })[]): Promise<Measures[][]>;
}

/** What errors in each of a tensor's columns cost, in all of its uses. */
export function importanceOf({ sensitivities }: Survey, name: string): Float32Array | undefined {
  const uses = sensitivities.get(name) ?? [];
  return uses[0]?.columnCosts.map((_, column) =>
    sum(uses, ({ columnCosts, feedbackGain }) => feedbackGain * (columnCosts[column] as number)),
  );
}

/** `name` and `view` are the network's, and the encodings are for a sample of so many of its rows. */
export interface Trial {
  name: string;
  view: View;
  encodingsFor(rows: number): Encoding[];
}

/** The KL divergence that each encoding of each tensor is expected to add. */
export async function predictKl({ sensitivities, sample }: Survey, trials: Trial[]): Promise<number[][]> {
  const uses = trials.map(({ name }) => sensitivities.get(name) ?? []);
  const tasks = trials.flatMap(({ name, view, encodingsFor }, at) =>
    (uses[at] ?? []).map(({ rows, columnCosts }) => ({
      kind: 'sample' as const,
      name,
      view: picked(view, view.rows, rows),
      encodings: encodingsFor(rows.length),
      columnCosts,
    })),
  );
  const results = (await sample(tasks)).values();
  return uses.map((own) => {
    const costs = own.map(({ feedbackGain }) =>
      (results.next().value as Measures[]).map(({ cost = 0 }) => cost * feedbackGain),
    );
    // A scale that overflows makes a cost NaN, and such a type is the last to choose.
    return (costs[0] ?? [])
      .map((_, index) => sum(costs, (list) => list[index] as number))
      .map((cost) => (Number.isFinite(cost) ? cost : 1e30));
  });
}
