import { readsWhole, type View } from '../checkpoint/view.ts';
import type { ViewReader } from '../checkpoint/view-reader.ts';
import type { Distance } from './tile-check.ts';
import type { Tile } from './tiles.ts';

/** Measures how far some rows of a view are from the same rows of `original`, which has as many columns. */
export interface ComparisonTask extends Tile {
  kind: 'comparison';
  view: View;
  original: View;
}

export interface ComparisonResult extends Distance {
  largestGap: number;
}

const STRIP_WEIGHTS = 1 << 16;

export async function runComparison(
  reader: ViewReader,
  { view, original, firstRow, rows }: ComparisonTask,
): Promise<ComparisonResult> {
  const { kernels } = reader;
  const { columns } = view;
  const height = [view, original].some(readsWhole) ? rows : Math.ceil(STRIP_WEIGHTS / columns);
  const result = { energy: 0, error: 0, largestGap: 0 };
  for (let row = 0; row < rows; row += height) {
    using _ = kernels.scope();
    const [start, count] = [(firstRow + row) * columns, Math.min(height, rows - row) * columns];
    const [expected, found] = [await reader.load(original, start, count), await reader.load(view, start, count)];
    const { energy, error } = kernels.compare(expected, found, count);
    result.energy += energy;
    result.error += error;
    result.largestGap = Math.max(result.largestGap, kernels.exports.largestGap(expected, found, count));
  }
  return result;
}
