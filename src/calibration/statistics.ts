// One layer's sums over all tokens: of each input's squares, or of its products with every other (the Hessian).
import { ftruncateSync } from 'node:fs';
import type { Device } from '../compute/device.ts';
import { allFinite, FloatFile } from '../compute/float-file.ts';
import { columnsIn, type Matrix, rowsIn, runsOf, turned } from '../compute/matrix.ts';
import { layOutSafetensors } from '../formats/safetensors.ts';
import { triangle } from '../methods/hessian.ts';
import type { Input } from '../models/forward/network.ts';
import { range, sum } from '../runtime/sizes.ts';
import type { LayerObserver } from './layer-run.ts';

/** A Hessian's lower triangle is summed in bands of this many rows. Those that the device cannot hold stay in the file. */
const BAND = 256;
/** What an allocation may take beyond its floats. */
const PADDING = 64;

export function layOutStatistics(inputs: readonly Input[], isFull: boolean) {
  return layOutSafetensors(
    inputs.flatMap(({ name, width, experts }) => [
      { name: `${name}.sums`, type: 'F32' as const, shape: [experts, isFull ? triangle(width) : width] },
      { name: `${name}.counts`, type: 'F32' as const, shape: [experts] },
    ]),
    { format: 'pt' },
  );
}

/** Floats on the device, and bytes beside it. */
export function statisticsMemory(inputs: readonly Input[], isFull: boolean) {
  const band = BAND * Math.max(...inputs.map(({ width }) => width));
  const floatsOf = ({ width }: Input) =>
    isFull ? sum(runsOf(width, BAND), ([first, rows]) => rows * (first + rows) + PADDING) : width + PADDING;
  const all = sum(inputs, (input) => input.experts * floatsOf(input));
  const working = band + BAND + 2 * PADDING;
  return isFull
    ? { fixed: working, wanted: all, hostBytes: 4 * band }
    : { fixed: working + all, wanted: 0, hostBytes: 0 };
}

/** Some rows of a Hessian up to their diagonal, or the one row of squares. */
interface Band {
  first: number;
  rows: number;
  columns: number;
  place: number;
  held: Matrix | undefined;
}

export class LayerStatistics implements LayerObserver {
  readonly #resources = new DisposableStack();
  readonly #device: Device;
  readonly #isFull: boolean;
  readonly #file: FloatFile;
  readonly #refusal: () => Error;
  readonly #sums = new Map<string, { bands: Band[][]; counts: Float32Array; countsPlace: number }>();
  readonly #buffer: Float32Array;

  /** `spare` is how many floats of Hessians the device may hold. */
  constructor(
    device: Device,
    inputs: readonly Input[],
    isFull: boolean,
    spare: number,
    path: string,
    refusal: () => Error,
  ) {
    [this.#device, this.#isFull, this.#refusal] = [device, isFull, refusal];
    this.#buffer = new Float32Array(statisticsMemory(inputs, isFull).hostBytes / 4);
    this.#resources.use(device.scope());
    this.#file = this.#resources.use(new FloatFile(path));
    const { header, offsets, size } = layOutStatistics(inputs, isFull);
    for (const length of [0, size]) ftruncateSync(this.#file.descriptor, length);
    this.#file.write(0, header);
    let left = isFull ? spare : Number.POSITIVE_INFINITY;
    const band = (first: number, rows: number, columns: number, place: number): Band => {
      left -= rows * columns + PADDING;
      return { first, rows, columns, place, held: left >= 0 ? device.allocate(rows, columns) : undefined };
    };
    for (const [index, { name, width, experts }] of inputs.entries()) {
      const [start = 0, countsPlace = 0] = offsets.slice(2 * index);
      const bands = range(experts).map((expert) =>
        isFull
          ? [...runsOf(width, BAND)].map(([first, rows]) =>
              band(first, rows, first + rows, start + 4 * (expert * triangle(width) + triangle(first))),
            )
          : [band(0, 1, width, start + 4 * expert * width)],
      );
      this.#sums.set(name, { bands, counts: new Float32Array(experts), countsPlace });
    }
  }

  #room({ rows, columns }: Band): Float32Array {
    return this.#buffer.subarray(0, rows * columns);
  }

  async #store(band: Band, matrix: Matrix): Promise<void> {
    const { first, rows, columns, place } = band;
    let values = await this.#device.read(matrix);
    if (this.#isFull) {
      const packed = this.#room(band).subarray(0, triangle(first + rows) - triangle(first));
      for (let row = 0; row < rows; row++)
        packed.set(
          values.subarray(row * columns, row * columns + first + row + 1),
          triangle(first + row) - triangle(first),
        );
      values = packed;
    }
    if (!allFinite(values)) throw this.#refusal();
    this.#file.write(place, values);
  }

  /** What lies above the diagonal comes back as anything, and is dropped again by `#store`. */
  async #restore(band: Band, matrix: Matrix): Promise<void> {
    const { first, rows, columns, place } = band;
    const values = this.#room(band);
    const startOf = (row: number) => triangle(first + row) - triangle(first);
    this.#file.read(place, values.subarray(0, startOf(rows)));
    for (let row = rows - 1; row > 0; row--) values.copyWithin(row * columns, startOf(row), startOf(row + 1));
    await this.#device.write(matrix, values);
  }

  async #addProducts(band: Band, x: Matrix, adds: boolean): Promise<void> {
    using _ = this.#device.scope();
    const { first, rows, columns, held } = band;
    const out = held ?? this.#device.allocate(rows, columns);
    if (adds && !held) await this.#restore(band, out);
    this.#device.multiply(out, turned(columnsIn(x, first, rows)), turned(columnsIn(x, 0, columns)), {
      adds,
      mayRound: true,
    });
    if (!held) await this.#store(band, out);
  }

  #addSquares(out: Matrix, x: Matrix, adds: boolean): void {
    const device = this.#device;
    using _ = device.scope();
    const [ones, squares] = [device.constant(new Float32Array(BAND).fill(1)), device.allocate(BAND, x.columns)];
    for (const [first, rows] of runsOf(x.rows, BAND)) {
      const some = rowsIn(squares, 0, rows);
      device.apply('times', [some, rowsIn(x, first, rows)], 1);
      device.multiply(out, columnsIn(ones, 0, rows), turned(some), { adds: adds || first > 0 });
    }
  }

  readonly see = async (tensor: string, expert: number, x: Matrix): Promise<void> => {
    const { bands, counts } = this.#sums.get(tensor) ?? {};
    // An input that two matrices share is summed under the first one's name.
    if (!bands || !counts) return;
    const seen = counts[expert] as number;
    counts[expert] = seen + x.rows;
    for (const band of bands[expert] as Band[]) {
      if (this.#isFull) await this.#addProducts(band, x, seen > 0);
      else this.#addSquares(band.held as Matrix, x, seen > 0);
    }
  };

  async save(): Promise<string> {
    for (const { bands, counts, countsPlace } of this.#sums.values()) {
      this.#file.write(countsPlace, counts);
      for (const band of bands.filter((_, expert) => counts[expert]).flat())
        if (band.held) await this.#store(band, band.held);
    }
    return this.#file.path;
  }

  [Symbol.dispose](): void {
    this.#resources.dispose();
  }
}
