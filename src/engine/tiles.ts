import { originOf, type View } from '../checkpoint/view.ts';
import { byteLength } from '../codecs/types.ts';
import { modelError } from '../runtime/errors.ts';
import { MiB } from '../runtime/sizes.ts';
import type { OutputPlan, PlannedTensor } from './plan.ts';

/** Large enough to hide the cost of a message, small enough to share out evenly and to lose in a crash. */
export const TILE_WEIGHTS = 1 << 21;
/** Four rows must fit a tile's buffers. The widest real rows are about 74,000. */
const WIDEST_ROW = TILE_WEIGHTS / 4;

/** One source tensor, and what each output makes of it. */
export interface Work {
  view: View;
  /** Rows in each of its stacked matrices. A tile stays within one, because each has its own importances. */
  matrixRows: number;
  sinks: { output: number; index: number; tensor: PlannedTensor }[];
}

export interface Tile {
  firstRow: number;
  rows: number;
}

/** The job's tensors in the order that their bytes lie in the source, so that it is read once, front to back. */
export function workInSourceOrder(outputs: readonly OutputPlan[]): Work[] {
  const byView = new Map<View, Work>();
  for (const [output, { tensors }] of outputs.entries()) {
    for (const [index, tensor] of tensors.entries()) {
      const { view, shape, name } = tensor;
      if (view.columns > WIDEST_ROW) {
        throw modelError(`Tensor ${name} has rows of ${view.columns} weights; the limit is ${WIDEST_ROW}.`);
      }
      const matrixRows = shape.length > 2 && view.columns >= 32 ? (shape.at(-2) as number) : view.rows;
      byView.getOrInsert(view, { view, matrixRows, sinks: [] }).sinks.push({ output, index, tensor });
    }
  }
  return [...byView.values()].sort((a, b) => {
    const [first, second] = [originOf(a.view), originOf(b.view)];
    return (
      (first?.location ?? '').localeCompare(second?.location ?? '') || (first?.offset ?? 0) - (second?.offset ?? 0)
    );
  });
}

/** Tiles depend on the shape alone, never on threads or memory, so any run can finish another's job. */
export function* tilesOf({ view, matrixRows }: Work): Generator<Tile> {
  const height = Math.floor(TILE_WEIGHTS / view.columns / 4) * 4;
  for (let top = 0; top < view.rows; top += matrixRows) {
    for (let row = 0; row < matrixRows; row += height) {
      yield { firstRow: top + row, rows: Math.min(height, matrixRows - row) };
    }
  }
}

/** Where a tile's bytes go in its file. */
export function spanOf({ view, type, offset }: PlannedTensor, { firstRow, rows }: Tile) {
  return { offset: offset + byteLength(type, firstRow * view.columns), bytes: byteLength(type, rows * view.columns) };
}

/** The most that one thread holds: a strip's source, floats and decoded copy, and a write buffer for each output. */
export function tileMemory(works: readonly Work[], outputs: number): number {
  const fourRows = 16 * works.reduce((widest, { view }) => Math.max(widest, view.columns), 0);
  const wholeTile = works.some(({ view }) => view.kind === 'transposed') ? 4 * TILE_WEIGHTS : 0;
  return 8 * MiB + wholeTile + 4 * fourRows + outputs * (MiB + fourRows);
}
