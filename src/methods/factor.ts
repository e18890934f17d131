// The Cholesky factor that error feedback runs on, made a panel at a time.
import { type Matrix, rowsIn, runsOf } from '../compute/matrix.ts';
import { range, sum } from '../runtime/sizes.ts';
import { type Hessian, readBlock } from './hessian.ts';
import { PANEL, PanelFile, type Panels, panelView } from './panels.ts';
import type { Desk } from './rotation.ts';

/** H = G G' with its columns in `order`. Each block on the diagonal holds the inverse of G's. */
export interface Factor {
  panels: Panels;
  /** The first of the eight columns at each place. */
  order: Uint32Array;
}

export const naturalOrder = (width: number) => Uint32Array.from(range(width / 8), (at) => 8 * at);

/**
 * Rounding goes from the last place to the first, and the heaviest columns go first so that most others can make up for
 * them. Every block whose size is a power of two stays whole, and a short one stays at the end.
 */
export function heaviestLast(diagonal: Float32Array): Uint32Array {
  const arrange = (first: number, count: number, [size, ...smaller]: number[]): number[] => {
    if (!size) return [first];
    const runs = [...runsOf(count, size)].map(([at, length]) => ({
      start: first + at,
      length,
      weight: length < size ? Number.MAX_VALUE : sum(diagonal.subarray(first + at, first + at + size), Number),
    }));
    return runs.sort((a, b) => a.weight - b.weight).flatMap(({ start, length }) => arrange(start, length, smaller));
  };
  return Uint32Array.from(arrange(0, diagonal.length, [PANEL, 128, 64, 32, 16, 8]));
}

const panelStart = (column: number) => column - (column % PANEL);

/** The reordered Hessian's panel, from its diagonal down. */
function gatherPanel(
  { kernels }: Desk,
  file: PanelFile,
  order: Uint32Array,
  damping: Float32Array | undefined,
  first: number,
): Float32Array {
  const { rows: size } = file.panels;
  const width = Math.min(PANEL, size - first);
  const [out, places] = [kernels.allocate((size - first) * width * 4), kernels.store(order.subarray(first / 8))];
  const left = panelStart(order[first / 8] as number);
  for (let place = first; place < size; place += PANEL) {
    using _ = kernels.scope();
    const top = panelStart(order[place / 8] as number);
    const block = readBlock(kernels, file, top, left, damping);
    for (let row = place; row < Math.min(size, place + PANEL); row += 8) {
      const from = block + ((order[row / 8] as number) - top) * width * 4;
      kernels.exports.reorderColumns(from, width, out + (row - first) * width * 4, width, 8, width, places, left, 0);
    }
  }
  return kernels.floats(out, (size - first) * width);
}

/** Undefined if the damped Hessian is not positive definite. The device may keep `spare` floats of the factor. */
export async function factorize(
  desk: Desk,
  hessian: Hessian,
  { order, damping, name, spare }: { order: Uint32Array; damping?: Float32Array; name: string; spare: number },
): Promise<Factor | undefined> {
  const { device, kernels } = desk;
  const size = hessian.diagonal.length;
  using _ = device.scope();
  using source = new PanelFile(kernels, hessian.panels);
  using out = new PanelFile(kernels, { ...hessian.panels, location: desk.path(name) });
  const held: (Matrix | undefined)[] = [];
  let room = spare;
  for (const [first, width] of runsOf(size, PANEL)) {
    const rest = size - first - width;
    room -= rest * width + 64;
    const kept = room >= 0 && rest > 0 ? device.allocate(rest, width) : undefined;
    using _ = device.scope();
    using _host = kernels.scope();
    const [panel, square] = [device.allocate(size - first, width), device.allocate(width, PANEL)];
    await device.write(panel, gatherPanel(desk, source, order, damping, first));
    for (const [index, matrix] of held.entries()) {
      using _ = device.scope();
      const earlier = matrix
        ? rowsIn(matrix, matrix.rows - panel.rows, panel.rows)
        : device.load(panelView(out.panels, index * PANEL, first));
      device.apply('add', [square, rowsIn(earlier, 0, width)], 0, -1);
      device.multiply(panel, earlier, square, { adds: true });
    }
    const block = kernels.store(await device.read(rowsIn(panel, 0, width)));
    const [scratch, address] = [kernels.allocate(width * width * 4), kernels.allocate(width * width * 4)];
    if (!kernels.exports.invertFactor(block, width, scratch, address)) return undefined;
    const inverse = kernels.floats(address, width * width).slice();
    out.write(first, first, inverse);
    held.push(kept);
    if (rest === 0) break;
    const below = kept ?? device.allocate(rest, width);
    device.multiply(below, rowsIn(panel, width, rest), device.constant(inverse, width));
    out.write(first, first + width, await device.read(below));
  }
  return { panels: out.panels, order };
}
