// Rounds rows W to V so that the error of their output is least: |(W - V) G + C|^2, with H = G G' and C G' = the pull.
// The pull is what the outputs lack already, times their inputs. Every format uses this, with a rounder of its own.
import type { Kernels } from '../codecs/kernels.ts';
import type { Device } from '../compute/device.ts';
import { columnsIn, type Matrix, rowsIn, runsOf, turned } from '../compute/matrix.ts';
import type { Factor } from './factor.ts';
import { PANEL, panelView } from './panels.ts';

/** Some columns of every row, as feedback has corrected them. */
export interface Block {
  values: number;
  first: number;
  columns: number;
  /** What a unit of squared error costs in each column. */
  importance: number;
}

export interface Rounder {
  /** It divides a panel. */
  blockSize: number;
  /** Runs a kernel that rounds each row of the block by `steerRow`. */
  round(block: Block): void;
}

export interface Problem {
  factor: Factor;
  rows: number;
  /** Addresses in the kernels' memory. The pull is 0 if there is none. */
  weights: number;
  pull: number;
}

/** The floats that a device needs for so many rows, here and in `energyUnder`. */
export const feedbackFloats = (rows: number, columns: number) => (2 * rows + PANEL) * (columns + 2 * PANEL) + 1024;

/** Turns the pull into C, in place. */
function solveForward(device: Device, { panels }: Factor, pull: Matrix): void {
  for (const [first, width] of runsOf(pull.columns, PANEL)) {
    using _ = device.scope();
    const panel = device.load(panelView(panels, first, first));
    const [own, solved, negated] = [
      columnsIn(pull, first, width),
      device.allocate(pull.rows, width),
      device.allocate(pull.rows, width),
    ];
    const rest = panel.rows - width;
    device.multiply(solved, own, rowsIn(panel, 0, width));
    device.apply('add', [own, solved], 0, 1);
    device.apply('add', [negated, solved], 0, -1);
    if (rest > 0)
      device.multiply(columnsIn(pull, first + width, rest), negated, rowsIn(panel, width, rest), { adds: true });
  }
}

/** Rounds a panel's blocks from last to first, and leaves in it what they decode to. Returns the loss. */
function roundPanel(
  kernels: Kernels,
  panel: number,
  rows: number,
  order: Uint32Array,
  inverse: number,
  rounder: Rounder,
): number {
  const { exports } = kernels;
  let loss = 0;
  const width = 8 * order.length;
  const [places, values, importance] = [
    kernels.store(order),
    kernels.allocate((rows + 3) * PANEL * 4),
    kernels.allocate(PANEL * 4),
  ];
  for (const [start, columns] of [...runsOf(width, rounder.blockSize)].reverse()) {
    const first = Math.min(...order.subarray(start / 8, (start + columns) / 8));
    exports.reorderColumns(panel + start * 4, width, values, columns, rows, columns, places + start / 2, first, 1);
    const [inverses, weights] = [kernels.floats(inverse, width * width), kernels.floats(importance, columns)];
    for (let place = start; place < start + columns; place++)
      weights[(order[place >> 3] as number) + (place & 7) - first] = (inverses[place * (width + 1)] as number) ** -2;
    exports.beginSteering(panel, width, inverse, places, start, columns, first);
    try {
      rounder.round({ values, first, columns, importance });
    } finally {
      loss += exports.endSteering();
    }
  }
  return loss;
}

/** Writes the rounded rows at `out`, which may be `weights`, and returns the loss. */
export async function roundWithFeedback(
  device: Device,
  kernels: Kernels,
  { factor, rows, weights, pull }: Problem,
  rounder: Rounder,
  out: number,
): Promise<number> {
  using _ = kernels.scope();
  using _device = device.scope();
  const { exports } = kernels;
  const { columns } = factor.panels;
  const places = kernels.store(factor.order);
  // A panel holds its part of C until it is rounded, and then its errors.
  const state = device.allocate(rows, columns);
  if (pull) {
    using _ = kernels.scope();
    const ordered = kernels.allocate(rows * columns * 4);
    exports.reorderColumns(pull, columns, ordered, columns, rows, columns, places, 0, 0);
    await device.write(state, kernels.floats(ordered, rows * columns));
    solveForward(device, factor, state);
  }
  let loss = 0;
  for (const [first, width] of [...runsOf(columns, PANEL)].reverse()) {
    using _ = device.scope();
    using _host = kernels.scope();
    const [count, rest, own] = [rows * width, columns - first - width, columnsIn(state, first, width)];
    const panel = device.load(panelView(factor.panels, first, first));
    const [carried, moves] = [device.allocate(rows, width), device.allocate(rows, width)];
    const [original, rounded] = [kernels.allocate(count * 4), kernels.allocate(count * 4)];
    exports.reorderColumns(weights, columns, original, width, rows, width, places + first / 2, 0, 0);
    kernels.copy(original, count * 4, rounded);
    if (pull) device.apply('add', [carried, own], 0, 1);
    if (rest > 0)
      device.multiply(carried, columnsIn(state, first + width, rest), turned(rowsIn(panel, width, rest)), {
        adds: !!pull,
      });
    if (pull || rest > 0) {
      device.multiply(moves, carried, turned(rowsIn(panel, 0, width)));
      exports.addScaled(rounded, original, kernels.store(await device.read(moves)), 1, count);
    }
    const inverse = kernels.store(await device.read(rowsIn(panel, 0, width)));
    loss += roundPanel(kernels, rounded, rows, factor.order.subarray(first / 8, (first + width) / 8), inverse, rounder);
    exports.reorderColumns(rounded, width, out, columns, rows, width, places + first / 2, 0, 1);
    exports.addScaled(original, original, rounded, -1, count);
    await device.write(moves, kernels.floats(original, count));
    device.apply('add', [own, moves], 0, 1);
  }
  await device.finish();
  return loss;
}
