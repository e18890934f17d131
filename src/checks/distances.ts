import { isTokenTable } from '../checkpoint/names.ts';
import { reshaped, sizeOf } from '../checkpoint/view.ts';
import { runPass, type Step } from '../engine/pass.ts';
import type { ComparisonResult, ComparisonTask } from '../engine/run-comparison.ts';
import { TILE_WEIGHTS, tileRows } from '../engine/tiles.ts';
import type { Context } from '../runtime/events.ts';
import { range, sum } from '../runtime/sizes.ts';
import type { Comparable, Side } from './pairing.ts';

export interface TensorDistance {
  name: string;
  /** RMS distance over the original's RMS. */
  error: number;
  largestGap: number;
  /** The band of rows with the largest relative error, and that error. */
  worstRows: [number, number];
  worstError: number;
}

const relative = ({ energy, error }: ComparisonResult) => (error === 0 ? 0 : Math.sqrt(error / energy));

/** Whether two tensors' values line up. A table of tokens may have more rows of padding on one side. */
export function lineUp(a: Comparable, b: Comparable): boolean {
  const sizes = ({ shape, name }: Comparable) => shape.slice(isTokenTable(name) ? 1 : 0).filter((length) => length > 1);
  return String(sizes(a)) === String(sizes(b)) && (a.type === b.type || !(a.isOpaque || b.isOpaque));
}

/** How far each tensor of `subject` is from the original's, where both have it and it lines up. */
export async function distances(
  subject: Side,
  original: Side,
  threads: number,
  context: Context,
): Promise<[Comparable, TensorDistance][]> {
  const plans = [...subject.tensors].flatMap(([key, tensor]) => {
    const other = original.tensors.get(key);
    if (!other || !lineUp(tensor, other) || sizeOf(tensor.view) === 0) return [];
    const columns = tensor.view.columns > TILE_WEIGHTS ? 1 : tensor.view.columns;
    const [view, expected] = [reshaped(tensor.view, columns), reshaped(other.view, columns)];
    const [rows, height] = [Math.min(view.rows, expected.rows), tileRows(view)];
    const steps = range(Math.ceil(rows / height)).map((at): Step<ComparisonTask> => {
      const tile = { firstRow: at * height, rows: Math.min(height, rows - at * height) };
      return {
        name: tensor.name,
        size: tile.rows * columns,
        task: { kind: 'comparison', view, original: expected, ...tile },
      };
    });
    return [{ tensor, steps }];
  });
  const settings = {
    inputs: [...subject.inputs, ...original.inputs],
    threads,
    phase: 'comparing',
    unit: 'weights',
  } as const;
  const results = (
    await runPass(
      plans.flatMap(({ steps }) => steps),
      settings,
      context,
    )
  ).values();
  return plans.map(({ tensor, steps }) => {
    const bands = steps.map(({ task }) => ({ ...task, ...(results.next().value as ComparisonResult) }));
    const worst = bands.reduce((a, b) => (relative(b) > relative(a) || Number.isNaN(relative(b)) ? b : a));
    const largestGap = bands.reduce((most, band) => Math.max(most, band.largestGap), 0);
    const error = relative({
      energy: sum(bands, (band) => band.energy),
      error: sum(bands, (band) => band.error),
      largestGap,
    });
    return [
      tensor,
      {
        name: tensor.name,
        error,
        largestGap,
        worstRows: [worst.firstRow, worst.firstRow + worst.rows - 1],
        worstError: relative(worst),
      },
    ];
  });
}

/** The tensors that only one side has, or that do not line up. */
export function mismatches(a: Side, b: Side) {
  const only = (one: Side, other: Side) =>
    [...one.tensors].filter(([key]) => !other.tensors.has(key)).map(([, { name }]) => name);
  const reshapedPairs = [...a.tensors].flatMap(([key, tensor]) => {
    const other = b.tensors.get(key);
    return other && !lineUp(tensor, other) ? [{ name: tensor.name, a: tensor.shape, b: other.shape }] : [];
  });
  return { onlyInA: only(a, b), onlyInB: only(b, a), reshaped: reshapedPairs };
}
