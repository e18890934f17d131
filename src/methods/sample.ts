export const SAMPLE_SIZE = 1 << 20;

/** Evenly spaced values of a long run, always with its two extremes. */
export class Sample {
  readonly #values: Float32Array;
  readonly #stride: number;
  #kept = 0;
  #next = 0;
  #low = Number.POSITIVE_INFINITY;
  #high = Number.NEGATIVE_INFINITY;

  constructor(total: number) {
    // An odd stride does not keep landing on the same few columns.
    this.#stride = Math.ceil(total / SAMPLE_SIZE) | 1;
    this.#values = new Float32Array(Math.ceil(total / this.#stride) + 2);
  }

  add(values: Float32Array): void {
    for (; this.#next < values.length; this.#next += this.#stride)
      this.#values[this.#kept++] = values[this.#next] as number;
    this.#next -= values.length;
    for (let at = 0; at < values.length && this.#stride > 1; at++) {
      this.#low = Math.min(this.#low, values[at] as number);
      this.#high = Math.max(this.#high, values[at] as number);
    }
  }

  values(): Float32Array {
    this.#values.set([this.#low, this.#high], this.#kept);
    return this.#values.subarray(0, this.#kept + (this.#stride > 1 ? 2 : 0));
  }
}
