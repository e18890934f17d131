import type { Kernels } from '../codecs/kernels.ts';
import type { Device } from '../compute/device.ts';
import { columnsIn, rowsIn, runsOf, turned } from '../compute/matrix.ts';
import { PANEL, type Panels, panelView } from './panels.ts';

/** Addresses in the kernels' memory. `errors` is the weights less what their `codes` stand for, times `scale`. */
interface Tuning {
  hessian: Panels;
  rows: number;
  errors: number;
  pull: number;
  codes: number;
  scale: number;
}

/** Sweeps over QuIP#'s codes, each given all the others. No change that raises the loss is made. */
export async function tuneCodes(
  device: Device,
  kernels: Kernels,
  { hessian, rows, scale, codes, ...start }: Tuning,
  sweeps: number,
): Promise<void> {
  using _ = device.scope();
  const { columns } = hessian;
  const [errors, slopes] = [device.allocate(rows, columns), device.allocate(rows, columns)];
  await device.write(errors, kernels.floats(start.errors, rows * columns));
  for (let sweep = 0; sweep < sweeps; sweep++) {
    await device.write(slopes, kernels.floats(start.pull, rows * columns));
    for (const [first, width] of runsOf(columns, PANEL)) {
      using _ = device.scope();
      using _host = kernels.scope();
      const panel = device.load(panelView(hessian, first, first));
      const [own, slope, rest] = [device.allocate(rows, width), device.allocate(rows, width), panel.rows - width];
      device.apply('add', [own, columnsIn(errors, first, width)], 0, 1);
      device.apply('add', [slope, columnsIn(slopes, first, width)], 0, 1);
      device.multiply(slope, columnsIn(errors, first, panel.rows), turned(panel), { adds: true });
      const addresses = [];
      for (const matrix of [own, slope, rowsIn(panel, 0, width)])
        addresses.push(kernels.store(await device.read(matrix)));
      kernels.exports.tuneQuip(...addresses, rows, width, scale, codes + first / 2, columns / 8);
      await device.write(own, kernels.floats(addresses[0] as number, rows * width));
      device.apply('add', [columnsIn(errors, first, width), own], 0, 1);
      // Only the lower triangle is stored, so later panels are told now what this one adds to their slopes.
      if (rest > 0)
        device.multiply(columnsIn(slopes, first + width, rest), own, rowsIn(panel, width, rest), { adds: true });
    }
  }
  await device.finish();
}
