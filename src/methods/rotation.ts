// Changes of basis on both sides of a matrix that need not fit in memory.
import { type StoredView, sliced, type View } from '../checkpoint/view.ts';
import type { Kernels } from '../codecs/kernels.ts';
import type { Device } from '../compute/device.ts';
import { FloatFile } from '../compute/float-file.ts';
import { runsOf } from '../compute/matrix.ts';
import { type Hessian, readBlock } from './hessian.ts';
import { floatsAt, PANEL, PanelFile } from './panels.ts';

/** Changes rows in the kernels' memory, in place. */
export type Turn = (values: number, rows: number) => void;

/** Where the methods that work on a whole matrix run. */
export interface Desk {
  device: Device;
  kernels: Kernels;
  /** A scratch file's path. */
  path(name: string): string;
}

/** Turns each column of a file's matrix, and gives each panel's transpose to `take`. */
function turnColumns(
  kernels: Kernels,
  file: PanelFile,
  turn: Turn,
  take: (first: number, width: number, band: number) => void,
) {
  const { rows, columns } = file.panels;
  for (const [first, width] of runsOf(columns, PANEL)) {
    using _ = kernels.scope();
    const band = kernels.allocate(rows * width * 4);
    for (const [top, height] of runsOf(rows, PANEL)) {
      using _ = kernels.scope();
      kernels.exports.transpose(file.read(first, top, height), width, height, width, band + top * 4, rows);
    }
    turn(band, width);
    take(first, width, band);
  }
}

/** The damped Hessian of inputs that have been through `turn`, and the same whole and by rows. */
export function turnHessian(
  { kernels, path }: Desk,
  hessian: Hessian,
  damping: Float32Array,
  turn: Turn,
  name: string,
): Hessian & { whole: StoredView } {
  const { columns } = hessian.panels;
  using source = new PanelFile(kernels, hessian.panels);
  using halfway = new PanelFile(kernels, { ...hessian.panels, location: path('halfway') });
  using out = new PanelFile(kernels, { ...hessian.panels, location: path(name) });
  for (const [top, rows] of runsOf(columns, PANEL)) {
    using _ = kernels.scope();
    const band = kernels.allocate(rows * columns * 4);
    for (const [first, width] of runsOf(columns, PANEL)) {
      using _ = kernels.scope();
      kernels.exports.copyPatch(
        readBlock(kernels, source, top, first, damping),
        width,
        rows,
        width,
        band + first * 4,
        columns,
      );
    }
    turn(band, rows);
    halfway.writeBand(top, rows, band);
  }
  using whole = new FloatFile(path(`${name}-whole`));
  const diagonal = new Float32Array(columns);
  turnColumns(kernels, halfway, turn, (top, rows, band) => {
    using _ = kernels.scope();
    const lower = kernels.allocate(rows * (top + rows) * 4);
    kernels.exports.copyPatch(band, columns, rows, top + rows, lower, top + rows);
    out.writeBand(top, rows, lower, top + rows);
    const values = kernels.floats(band, rows * columns);
    whole.write(4 * top * columns, values);
    for (let row = 0; row < rows; row++) diagonal[top + row] = values[row * columns + top + row] as number;
  });
  return { ...hessian, panels: out.panels, diagonal, whole: floatsAt(whole.path, columns, columns) };
}

/** A view's rows, a band at a time in the kernels' memory. */
export async function* bandsOf({ device, kernels }: Desk, view: View) {
  for (const [top, rows] of runsOf(view.rows, PANEL)) {
    using _ = kernels.scope();
    using _loaded = device.scope();
    yield { top, rows, band: kernels.store(await device.read(device.load(sliced(view, top, rows)))) };
  }
}

/** A matrix with its rows turned by `across`, and then its columns by `down`. */
export async function turnMatrix(desk: Desk, view: View, across: Turn, down: Turn, name: string): Promise<View> {
  const [{ kernels, path }, { rows, columns }] = [desk, view];
  using halfway = new PanelFile(kernels, { location: path('halfway'), rows, columns });
  for await (const { top, rows, band } of bandsOf(desk, view)) {
    across(band, rows);
    halfway.writeBand(top, rows, band);
  }
  turnColumns(kernels, halfway, down, (first, width, band) => {
    const panel = kernels.allocate(rows * width * 4);
    kernels.exports.transpose(band, rows, width, rows, panel, width);
    halfway.write(first, 0, kernels.floats(panel, rows * width));
  });
  using out = new FloatFile(path(name));
  for (const [top, height] of runsOf(rows, PANEL)) {
    using _ = kernels.scope();
    out.write(4 * top * columns, kernels.floats(halfway.readBand(top, height), height * columns));
  }
  return floatsAt(out.path, rows, columns);
}
