// The sums of x x' over some tokens. Only the blocks on and below the diagonal are kept.
import type { Kernels } from '../codecs/kernels.ts';
import type { Device } from '../compute/device.ts';
import { columnsIn, type Matrix, rowsIn, runsOf, turned } from '../compute/matrix.ts';
import { PANEL, PanelFile, type Panels, panelView } from './panels.ts';

export interface Hessian {
  panels: Panels;
  diagonal: Float32Array;
  tokens: number;
}

/** A lower triangle by rows, with entry (i, j) at i (i + 1) / 2 + j. */
export interface PackedHessian {
  width: number;
  tokens: number;
  read(start: number, count: number): Float32Array | Promise<Float32Array>;
  /** Set if the triangle is centred: its outer product is added. */
  mean?: Float32Array | undefined;
  /** Set if each input has been multiplied by one of these since the sums were made. */
  scales?: Float32Array | undefined;
}

export const triangle = (rows: number) => (rows * (rows + 1)) / 2;

export async function unfold(
  kernels: Kernels,
  { width, tokens, read, mean, scales }: PackedHessian,
  location: string,
): Promise<Hessian> {
  using file = new PanelFile(kernels, { location, rows: width, columns: width });
  const diagonal = new Float32Array(width);
  for (const [top, rows] of runsOf(width, PANEL)) {
    using _ = kernels.scope();
    const columns = top + rows;
    const packed = await read(triangle(top), triangle(columns) - triangle(top));
    const [address, means, factors] = [
      kernels.allocate(rows * columns * 4),
      mean && kernels.store(mean),
      scales && kernels.store(scales),
    ];
    const band = kernels.floats(address, rows * columns);
    for (let row = 0; row < rows; row++) {
      const [start, at] = [triangle(top + row) - triangle(top), address + row * columns * 4];
      band.set(packed.subarray(start, start + top + row + 1), row * columns);
      if (mean && means) kernels.exports.addScaled(at, at, means, mean[top + row] as number, columns);
      if (scales && factors) {
        kernels.exports.scaleColumns(at, 1, columns, factors);
        kernels.exports.addScaled(at, at, at, (scales[top + row] as number) - 1, columns);
      }
      diagonal[top + row] = band[row * columns + top + row] as number;
      for (let above = 0; above < row; above++)
        band[above * columns + top + row] = band[row * columns + top + above] as number;
    }
    file.writeBand(top, rows, address, columns);
  }
  return { panels: file.panels, diagonal, tokens };
}

/** Any block of a Hessian, with `damping` added to its diagonal. */
export function readBlock(
  kernels: Kernels,
  file: PanelFile,
  top: number,
  first: number,
  damping?: Float32Array,
): number {
  const [rows = 0, columns = 0] = [top, first].map((start) => Math.min(PANEL, file.panels.rows - start));
  if (top < first) {
    const out = kernels.allocate(rows * columns * 4);
    kernels.exports.transpose(file.read(top, first, columns), rows, columns, rows, out, columns);
    return out;
  }
  const address = file.read(first, top, rows);
  const block = kernels.floats(address, rows * columns);
  for (let at = 0; damping && top === first && at < rows; at++)
    block[at * (columns + 1)] = (block[at * (columns + 1)] as number) + (damping[top + at] as number);
  return address;
}

/**
 * What is added to the diagonal: `share` of each entry, and a floor that holds columns which no token used. The floor
 * follows the median, since one massive activation can make the mean larger than all the other entries.
 */
export function dampingOf({ diagonal }: Hessian, share: number, floorShare = 0.01): Float32Array {
  const sorted = diagonal.toSorted();
  const floor = Math.max(floorShare * (sorted[sorted.length >> 1] as number), 1e-9 * (sorted.at(-1) as number), 1e-20);
  return diagonal.map((entry) => share * entry + floor);
}

/** The trace of X H X' for the rows X. */
export async function energyUnder(device: Device, hessian: Panels, x: Matrix): Promise<number> {
  using _ = device.scope();
  const products = device.allocate(x.rows, x.columns);
  for (const [first, width] of runsOf(x.columns, PANEL)) {
    using _ = device.scope();
    const [panel, out] = [device.load(panelView(hessian, first, first)), columnsIn(products, first, width)];
    const rest = panel.rows - width;
    if (rest > 0) {
      device.multiply(out, columnsIn(x, first + width, rest), turned(rowsIn(panel, width, rest)));
    }
    const halved = device.allocate(width, width);
    device.apply('add', [halved, rowsIn(panel, 0, width)], 0, 0.5);
    device.multiply(out, columnsIn(x, first, width), halved, { adds: rest > 0 });
  }
  device.apply('times', [products, x], 0);
  const values = await device.read(products);
  let total = 0;
  for (let at = 0; at < values.length; at++) total += 2 * (values[at] as number);
  return total;
}
