import { type StoredView, sliced } from '../checkpoint/view.ts';
import type { ViewReader } from '../checkpoint/view-reader.ts';
import type { Device } from '../compute/device.ts';
import { columnsIn, runsOf } from '../compute/matrix.ts';
import { PANEL } from './panels.ts';

/** Addresses in the kernels' memory. `errors` is the weights less `scale` times what their `codes` stand for. */
interface Tuning {
  /** Whole, by rows. */
  hessian: StoredView;
  rows: number;
  errors: number;
  pull: number;
  codes: number;
  scale: number;
}

/**
 * Sweeps over QuIP#'s codes, each given all the others. No change that raises the loss is made. Few codes change, so
 * the slopes are multiplied out once, and then only mended.
 */
export async function tuneCodes(
  device: Device,
  reader: ViewReader,
  { hessian, rows, scale, codes, errors, pull }: Tuning,
  sweeps: number,
): Promise<void> {
  const [{ kernels }, { columns }] = [reader, hessian];
  using _ = device.scope();
  using _host = kernels.scope();
  const [left, products] = [device.allocate(rows, columns), device.allocate(rows, columns)];
  await device.write(left, kernels.floats(errors, rows * columns));
  await device.write(products, kernels.floats(pull, rows * columns));
  for (const [first, width] of runsOf(columns, PANEL)) {
    using _ = device.scope();
    device.multiply(columnsIn(products, first, width), left, device.load(sliced(hessian, first, width)), {
      adds: true,
    });
  }
  const [slopes, band] = [kernels.store(await device.read(products)), kernels.allocate(PANEL * columns * 4)];
  for (let sweep = 0, changes = 1; sweep < sweeps && changes > 0; sweep++) {
    changes = 0;
    for (const [first, width] of runsOf(columns, PANEL)) {
      await reader.readRaw(hessian, first * columns, width * columns, band);
      changes += kernels.exports.tuneQuip(slopes, codes, rows, columns, band, first, width, scale);
    }
  }
}
