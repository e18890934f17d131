import { originsOf, readsWhole, type View, viewsIn } from '../checkpoint/view.ts';
import { kindOf } from '../encoders/index.ts';
import { modelError } from '../runtime/errors.ts';
import { MiB, sum } from '../runtime/sizes.ts';
import type { OutputPlan, PlannedTensor } from './plan.ts';

/** Large enough to hide the cost of a message, small enough to share out evenly and to lose in a crash. */
export const TILE_WEIGHTS = 1 << 21;
/** Every encoding can start a tile at a multiple of this many rows. */
const ROW_MULTIPLE = 16;
/** The fewest rows that can be encoded together may hold this many weights. The widest real rows have about 74,000. */
export const LARGEST_STRIP = 1 << 22;

/** One source tensor, and what each output makes of it. */
export interface Work {
  view: View;
  /** Where the bulk of its data lies. */
  location: string;
  offset: number;
  matrixRows: number;
  isOneTile: boolean;
  /** Set for a tensor that a stage writes: the rows in each of its tiles. */
  stagedRows: number | undefined;
  sinks: { output: number; index: number; tensor: PlannedTensor }[];
}

export interface Tile {
  firstRow: number;
  rows: number;
}

const leastStrip = ({ view, encoding }: PlannedTensor) =>
  Math.min(view.rows, kindOf(encoding).rowMultiple(encoding, view)) * view.columns;

/** The job's tensors in the order that their bytes lie in the source, so that it is read once, front to back. */
export function workInSourceOrder(outputs: readonly OutputPlan[]): Work[] {
  const shared = new Map<string, Work>();
  for (const [output, { tensors }] of outputs.entries()) {
    for (const [index, tensor] of tensors.entries()) {
      const { view, name, encoding, matrixRows = view.rows } = tensor;
      if (leastStrip(tensor) > LARGEST_STRIP) {
        throw modelError(
          `Tensor ${name} has rows of ${view.columns} weights, which is more than can be encoded at once.`,
        );
      }
      const { location = '', offset = 0 } = originsOf(view)[0] ?? {};
      const kind = kindOf(encoding);
      const work = {
        view,
        location,
        offset,
        matrixRows,
        isOneTile: kind.takesWhole(encoding),
        stagedRows: kind.tallRows?.(encoding, view),
        sinks: [],
      };
      shared.getOrInsert(JSON.stringify([work, work.stagedRows && output]), work).sinks.push({ output, index, tensor });
    }
  }
  return [...shared.values()].sort((a, b) =>
    a.location === b.location ? a.offset - b.offset : a.location < b.location ? -1 : 1,
  );
}

export const tileRows = ({ columns }: View) =>
  Math.max(1, Math.floor(TILE_WEIGHTS / columns / ROW_MULTIPLE)) * ROW_MULTIPLE;

/** Tiles depend on the shape alone, never on threads or memory, so any run can finish another's job. */
export function* tilesOf({ view, matrixRows, isOneTile, stagedRows }: Work): Generator<Tile> {
  const height = isOneTile ? view.rows : (stagedRows ?? tileRows(view));
  for (let top = 0; top < view.rows && view.columns > 0; top += matrixRows) {
    for (let row = 0; row < matrixRows; row += height) {
      yield { firstRow: top + row, rows: Math.min(height, matrixRows - row) };
    }
  }
}

/** The most that one thread holds: a strip's source and floats, and for each output its copies and write buffers. */
export function tileMemory(works: readonly Work[]): number {
  const needs = works.map(({ view, sinks }) => {
    // Each layer of a view may hold a copy of what is read at once.
    const reading = readsWhole(view)
      ? Math.min(3, [...viewsIn(view)].length - 1) * 4 * tileRows(view) * view.columns
      : 0;
    const writing = sum(
      sinks,
      ({ tensor }) => MiB + 32 * leastStrip(tensor) + kindOf(tensor.encoding).extraMemory(tensor.encoding, view),
    );
    return reading + writing;
  });
  return 8 * MiB + needs.reduce((most, need) => Math.max(most, need), 0);
}
