import type { Kernels } from '../codecs/kernels.ts';
import { roundFloats } from '../codecs/round-floats.ts';
import type { FloatType } from '../codecs/types.ts';
import { seededRandom } from '../runtime/random.ts';

/** A large matrix's spectrum is nearly flat, so steps end once one takes off less than this share of what is left. */
const LEAST_GAIN = 0.02;

/** Makes the rows orthonormal, in place. A row that the others already span becomes zero. */
function orthonormalize(matrix: Float32Array, rank: number): void {
  const width = matrix.length / rank;
  const rows = Array.from({ length: rank }, (_, row) => matrix.subarray(row * width, (row + 1) * width));
  const dot = (a: Float32Array, b: Float32Array) => {
    let total = 0;
    for (let at = 0; at < width; at++) total += (a[at] as number) * (b[at] as number);
    return total;
  };
  for (const [index, row] of rows.entries()) {
    const before = dot(row, row);
    // The second sweep removes what rounding left of the first.
    for (const earlier of [...rows.slice(0, index), ...rows.slice(0, index)]) {
      const overlap = dot(row, earlier);
      for (let at = 0; at < width; at++) row[at] = (row[at] as number) - overlap * (earlier[at] as number);
    }
    const left = dot(row, row);
    const factor = left > 1e-12 * before ? 1 / Math.sqrt(left) : 0;
    for (let at = 0; at < width; at++) row[at] = (row[at] as number) * factor;
  }
}

/**
 * W ≈ up · down, where `down` [rank, columns] spans the top right singular vectors of W and up = W · down'.
 * It is found by subspace iteration over strips of rows, so W is never held.
 */
export class LowRank {
  /** Addresses of `down`, and of its transpose. */
  readonly down: number;
  readonly across: number;
  /** The address of `up` for the last strip that was projected. */
  readonly up: number;
  readonly #kernels: Kernels;
  readonly #rank: number;
  readonly #columns: number;
  readonly #type: FloatType;

  constructor(kernels: Kernels, rank: number, columns: number, stripRows: number, type: FloatType) {
    this.#kernels = kernels;
    this.#rank = rank;
    this.#columns = columns;
    this.#type = type;
    this.down = kernels.allocate(rank * columns * 4);
    this.across = kernels.allocate(rank * columns * 4);
    this.up = kernels.allocate(rank * stripRows * 4);
  }

  async fit(strips: () => AsyncIterable<{ floats: number; rows: number }>, steps: number): Promise<void> {
    const [kernels, size] = [this.#kernels, this.#rank * this.#columns];
    // Any fixed start will do, as long as it has no pattern.
    const random = seededRandom(1);
    kernels.floats(this.down, size).set(new Float32Array(size).map(() => random() - 0.5));
    const energy = (floats: number, count: number) => kernels.compare(floats, floats, count).energy;
    let [before, left] = [Number.POSITIVE_INFINITY, Number.MAX_VALUE];
    for (let step = 0; step <= steps && before - left > LEAST_GAIN * left; step++) {
      [before, left] = [left, 0];
      this.#settle('F32');
      kernels.floats(this.down, size).fill(0);
      for await (const { floats, rows } of strips()) {
        this.#project(floats, rows);
        left += energy(floats, rows * this.#columns) - energy(this.up, rows * this.#rank);
        kernels.exports.addProduct(this.down, this.up, floats, this.#rank, rows, this.#columns, 1);
      }
    }
    this.#settle(this.#type);
  }

  #settle(type: FloatType): void {
    const size = this.#rank * this.#columns;
    orthonormalize(this.#kernels.floats(this.down, size), this.#rank);
    roundFloats(this.#kernels, type, this.down, size);
    this.#kernels.exports.transposeItems(this.down, this.#rank, this.#columns, 4, this.across);
  }

  #project(floats: number, rows: number): void {
    this.#kernels.floats(this.up, rows * this.#rank).fill(0);
    this.#kernels.exports.addProduct(this.up, floats, this.across, rows, this.#columns, this.#rank, 0);
  }

  /** Finds `up` for a strip, as it will be stored, and takes the product off the strip. */
  remove(floats: number, rows: number): void {
    this.#project(floats, rows);
    roundFloats(this.#kernels, this.#type, this.up, rows * this.#rank);
    this.#negateUp(rows);
    this.restore(floats, rows);
    this.#negateUp(rows);
  }

  restore(floats: number, rows: number): void {
    this.#kernels.exports.addProduct(floats, this.up, this.down, rows, this.#rank, this.#columns, 0);
  }

  #negateUp(rows: number): void {
    const up = this.#kernels.floats(this.up, rows * this.#rank);
    up.set(up.map((value) => -value));
  }
}
