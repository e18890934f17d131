// A matrix in a scratch file as panels of columns, so that both a band of rows and a panel are few reads.
import type { StoredView } from '../checkpoint/view.ts';
import type { Kernels } from '../codecs/kernels.ts';
import { FloatFile } from '../compute/float-file.ts';
import { runsOf } from '../compute/matrix.ts';

/** The largest block of any type, so that no block spans two panels. */
export const PANEL = 256;

export interface Panels {
  location: string;
  rows: number;
  columns: number;
}

export const floatsAt = (location: string, rows: number, columns: number, offset = 0): StoredView => ({
  kind: 'stored',
  type: 'F32',
  ...{ location, offset, rows, columns },
});

/** The panel that starts at column `first`, from row `top` down. */
export function panelView({ location, rows, columns }: Panels, first: number, top = 0): StoredView {
  const width = Math.min(PANEL, columns - first);
  return floatsAt(location, rows - top, width, 4 * (first * rows + top * width));
}

/** Moves floats between the file and the kernels' memory. What is read lasts as long as the caller's scope. */
export class PanelFile implements Disposable {
  readonly panels: Panels;
  readonly #kernels: Kernels;
  readonly #file: FloatFile;

  constructor(kernels: Kernels, panels: Panels) {
    [this.#kernels, this.panels, this.#file] = [kernels, panels, new FloatFile(panels.location)];
  }

  read(first: number, top: number, rows: number): number {
    const { offset, columns } = panelView(this.panels, first, top);
    const address = this.#kernels.allocate(rows * columns * 4);
    this.#file.read(offset, this.#kernels.floats(address, rows * columns));
    return address;
  }

  write(first: number, top: number, values: Float32Array): void {
    this.#file.write(panelView(this.panels, first, top).offset, values);
  }

  readBand(top: number, rows: number): number {
    const { columns } = this.panels;
    const band = this.#kernels.allocate(rows * columns * 4);
    for (const [first, width] of runsOf(columns, PANEL)) {
      using _ = this.#kernels.scope();
      this.#kernels.exports.copyPatch(this.read(first, top, rows), width, rows, width, band + first * 4, columns);
    }
    return band;
  }

  /** The band may stop at the end of an earlier panel than the last. */
  writeBand(top: number, rows: number, band: number, columns = this.panels.columns): void {
    using _ = this.#kernels.scope();
    const patch = this.#kernels.allocate(rows * PANEL * 4);
    for (const [first, width] of runsOf(columns, PANEL)) {
      this.#kernels.exports.copyPatch(band + first * 4, columns, rows, width, patch, width);
      this.write(first, top, this.#kernels.floats(patch, rows * width));
    }
  }

  [Symbol.dispose](): void {
    this.#file[Symbol.dispose]();
  }
}
