// What errors in one tensor cost in KL divergence. With g the gradient of a token drawn from the model itself, an error
// e at row r and column j costs about half of e^2 times the mean of (g[r] x[j])^2 over the positions.
import type { Kernels } from '../codecs/kernels.ts';
import { range, sum } from '../runtime/sizes.ts';

/** A tensor's errors cost the mean, over these rows, of each one's squared errors times `columnCosts`. */
export interface Sensitivity {
  columnCosts: Float32Array;
  /** Drawn in proportion to what their errors cost. */
  rows: number[];
  /** The share of that cost which is left after error feedback. */
  feedbackGain: number;
}

const SAMPLED_ROWS = 32;
/** So many columns show how much of an input its other columns predict. */
const PROBED_COLUMNS = 256;
const PROBE_DAMPING = 0.1;

export class SensitivitySums {
  readonly columns: Float64Array;
  readonly rows: Float64Array;
  readonly #kernels: Kernels;
  readonly #probed: number[];
  readonly #products: Float32Array;

  constructor(kernels: Kernels, rows: number, columns: number) {
    [this.#kernels, this.rows, this.columns] = [kernels, new Float64Array(rows), new Float64Array(columns)];
    const count = Math.min(PROBED_COLUMNS, columns - (columns % 8));
    this.#probed = range(count).map((at) => Math.floor((at * columns) / count));
    this.#products = new Float32Array(count ** 2);
  }

  /** Takes the gradients of the rows from `firstRow` on, and returns each position's sum of their squares. */
  addGradients(gradients: Float32Array, width: number, firstRow: number): Float64Array {
    const rows = this.rows.subarray(firstRow);
    return new Float64Array(gradients.length / width).map((_, position) => {
      let total = 0;
      for (let row = 0, at = position * width; row < width; row++, at++) {
        const square = (gradients[at] as number) ** 2;
        rows[row] = (rows[row] as number) + square;
        total += square;
      }
      return total;
    });
  }

  addInputs(inputs: Float32Array, weights: Float64Array): void {
    const [{ columns }, kernels, probed] = [this, this.#kernels, this.#probed];
    const probes = new Float32Array(weights.length * probed.length);
    for (const [position, weight] of weights.entries()) {
      const x = inputs.subarray(position * columns.length, (position + 1) * columns.length);
      let energy = 1e-30;
      for (let column = 0; column < columns.length; column++) {
        const square = (x[column] as number) ** 2;
        columns[column] = (columns[column] as number) + weight * square;
        energy += square;
      }
      for (let at = 0; at < probed.length; at++)
        probes[position * probed.length + at] = (x[probed[at] as number] as number) / Math.sqrt(energy);
    }
    using _ = kernels.scope();
    const [products, values] = [kernels.store(this.#products), kernels.store(probes)];
    kernels.exports.addProduct(products, values, values, probed.length, weights.length, probed.length, 1);
    this.#products.set(kernels.floats(products, this.#products.length));
  }

  /** For a table whose rows are looked up: its errors go straight to the stream, which has these gradients. */
  addLookups(gradients: Float32Array, tokens: Uint32Array, scale: number): void {
    const { rows, columns } = this;
    for (let at = 0; at < gradients.length; at++) {
      const [square, row, column] = [
        (scale * (gradients[at] as number)) ** 2,
        tokens[Math.floor(at / columns.length)] as number,
        at % columns.length,
      ];
      rows[row] = (rows[row] as number) + square;
      columns[column] = (columns[column] as number) + square;
    }
  }

  /** Feedback leaves the part of each column that the others do not predict. */
  #feedbackGain(): number {
    const [kernels, side] = [this.#kernels, this.#probed.length];
    using _ = kernels.scope();
    const damped = this.#products.map((value, at) =>
      at % (side + 1) === 0 ? value * (1 + PROBE_DAMPING) + 1e-12 : value,
    );
    const inverse = kernels.allocate(damped.byteLength);
    if (!kernels.exports.invertFactor(kernels.store(damped), side, kernels.allocate(damped.byteLength), inverse))
      return 1;
    const factor = kernels.floats(inverse, damped.length);
    const left = (at: number) =>
      1 / sum(range(side), (row) => (factor[row * side + at] as number) ** 2) / (damped[at * (side + 1)] as number);
    const costOf = (at: number) => this.columns[this.#probed[at] as number] as number;
    return sum(range(side), (at) => costOf(at) * left(at)) / sum(range(side), costOf) || 1;
  }

  finish(positions: number): Sensitivity {
    const step = sum(this.rows, Number) / SAMPLED_ROWS;
    let [row, passed] = [0, this.rows[0] as number];
    const rows = range(SAMPLED_ROWS).map((at) => {
      while (passed < (at + 0.5) * step && row < this.rows.length - 1) passed += this.rows[++row] as number;
      return row;
    });
    return {
      rows,
      columnCosts: Float32Array.from(this.columns, (total) => total / (2 * positions)),
      feedbackGain: this.#feedbackGain(),
    };
  }
}
