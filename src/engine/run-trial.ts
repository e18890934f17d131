import { sizeOf, type View } from '../checkpoint/view.ts';
import type { ViewReader } from '../checkpoint/view-reader.ts';
import { roundFloats } from '../codecs/round-floats.ts';
import type { FloatType } from '../codecs/types.ts';
import { largestRequest } from '../encoders/encoder.ts';
import { type Encoding, kindOf } from '../encoders/index.ts';
import { stripsOf } from './strips.ts';

/** Finds the first encoding of a tensor that is good enough, and writes nothing. */
export interface TrialTask {
  kind: 'trial';
  view: View;
  candidates: Encoding[];
  /** The weights of the mean and the largest relative error of a row, and of the largest error in standard deviations. */
  lossWeights: [number, number, number];
  threshold: number;
  /** What a loader rounds the decoded weights to. */
  modelType: FloatType;
}

export type NamedTrial = TrialTask & { name: string };

const LEAST_DIVISOR = 1e-8;

async function standardDeviation(reader: ViewReader, { view, candidates }: TrialTask): Promise<number> {
  using _ = reader.kernels.scope();
  let [total, squares] = [0, 0];
  for await (const { floats, rows } of stripsOf(reader, view, { firstRow: 0, rows: view.rows }, candidates).walk()) {
    total += reader.kernels.exports.sumOf(floats, rows * view.columns);
    squares += reader.kernels.compare(floats, floats, rows * view.columns).energy;
  }
  return Math.sqrt(Math.max(0, squares - total ** 2 / sizeOf(view)) / (sizeOf(view) - 1));
}

/** An encoder of a whole view whose bytes go nowhere, and the strips to give it. */
export async function dryEncoder(reader: ViewReader, view: View, encoding: Encoding) {
  const { kernels } = reader;
  const kind = kindOf(encoding);
  const { stripRows, walk } = stripsOf(reader, view, { firstRow: 0, rows: view.rows }, [encoding]);
  const parts = kind.parts(encoding, view).map((part) => {
    const discarded = kernels.allocate(largestRequest(part, view, stripRows));
    return { next: () => discarded };
  });
  const encoder = kind.create(encoding, { reader, shape: view, firstRow: 0, stripRows, parts });
  await encoder.prepare?.(walk);
  return { encoder, walk };
}

/** The loss only grows from row to row, so most candidates that fail do so within a few strips. */
async function passes(reader: ViewReader, task: TrialTask, encoding: Encoding, deviation: number): Promise<boolean> {
  const { kernels } = reader;
  using _ = kernels.scope();
  const { view, lossWeights, threshold } = task;
  const { encoder, walk } = await dryEncoder(reader, view, encoding);
  let [totalRowError, worstRowError, worstGap] = [0, 0, 0];
  for await (const strip of walk()) {
    const decoded = encoder.encode(strip) as number;
    roundFloats(kernels, task.modelType, decoded, strip.rows * view.columns);
    for (let at = 0; at < strip.rows * view.columns * 4; at += view.columns * 4) {
      const { energy, error } = kernels.compare(strip.floats + at, decoded + at, view.columns);
      const rowError = Math.sqrt(error) / Math.max(LEAST_DIVISOR, Math.sqrt(energy));
      totalRowError += rowError;
      worstRowError = Math.max(worstRowError, rowError);
    }
    worstGap = Math.max(worstGap, kernels.exports.largestGap(strip.floats, decoded, strip.rows * view.columns));
    const terms = [totalRowError / view.rows, worstRowError, worstGap / Math.max(LEAST_DIVISOR, deviation)];
    if (!(terms.reduce((loss, term, at) => loss + term * (lossWeights[at] as number), 0) <= threshold)) return false;
  }
  return true;
}

/** The index of the first candidate whose loss is within the threshold, or -1. */
export async function runTrial(reader: ViewReader, task: TrialTask): Promise<number> {
  const deviation = await standardDeviation(reader, task);
  for (const [index, encoding] of task.candidates.entries())
    if (await passes(reader, task, encoding, deviation)) return index;
  return -1;
}
