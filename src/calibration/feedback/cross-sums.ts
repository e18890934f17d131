import type { View } from '../../checkpoint/view.ts';
import type { Device } from '../../compute/device.ts';
import { FloatFile } from '../../compute/float-file.ts';
import { columnsIn, type Matrix, runsOf, turned } from '../../compute/matrix.ts';
import { floatsAt, PANEL } from '../../methods/panels.ts';

export const crossFloats = (rows: number, columns: number) => rows * columns + 64 * Math.ceil(rows / PANEL);

/** The sum over tokens of a b'. Bands that the device cannot hold are summed in the file. */
export class CrossSums implements Disposable {
  readonly #resources = new DisposableStack();
  readonly #device: Device;
  readonly #file: FloatFile;
  readonly #view: View;
  readonly #bands: { first: number; rows: number; held: Matrix | undefined }[];
  #adds = false;

  constructor(device: Device, rows: number, columns: number, spare: number, path: string) {
    [this.#device, this.#view] = [device, floatsAt(path, rows, columns)];
    this.#resources.use(device.scope());
    this.#file = this.#resources.use(new FloatFile(path));
    this.#bands = [...runsOf(rows, PANEL)].map(([first, height]) => ({
      first,
      rows: height,
      held: crossFloats(first + height, columns) <= spare ? device.allocate(height, columns) : undefined,
    }));
  }

  async add(a: Matrix, b: Matrix): Promise<void> {
    for (const { first, rows, held } of this.#bands) {
      using _ = this.#device.scope();
      const out = held ?? this.#device.allocate(rows, b.columns);
      if (this.#adds && !held) await this.#file.loadRows(this.#device, out, first);
      this.#device.multiply(out, turned(columnsIn(a, first, rows)), turned(b), { adds: this.#adds });
      if (!held) await this.#store(out, first);
    }
    this.#adds = true;
  }

  async #store(band: Matrix, first: number): Promise<void> {
    this.#file.write(4 * first * band.columns, await this.#device.read(band));
  }

  async save(): Promise<View> {
    for (const { first, held } of this.#bands) if (held) await this.#store(held, first);
    return this.#view;
  }

  [Symbol.dispose](): void {
    this.#resources.dispose();
  }
}
