// The codec for groups of any length with a float scale and, if the levels are unsigned, a float offset.
import type { Kernels } from './kernels.ts';
import type { SmallFloat, WholeNumbers } from './numbers.ts';
import type { FloatType } from './types.ts';

export interface GroupSettings {
  format: WholeNumbers | SmallFloat;
  /** What scales and offsets must be exact in. */
  storage: FloatType;
  /** False fits the extremes and nothing else. */
  search: boolean;
  mayNegateScale: boolean;
}

export const hasOffset = (format: WholeNumbers | SmallFloat) =>
  format.kind === 'whole' ? format.zero === 0 : !format.signed;

/** By bits: the best place for a uniform grid's outermost level on a bell curve, in standard deviations. */
const REACH = [0, 0.8, 1.49, 2.05, 2.51, 2.92, 3.28, 3.61, 3.92];

/** Openings and polishes. Narrow types have the most to gain. */
function effortFor({ kind, bits }: WholeNumbers | SmallFloat): [number, number] {
  if (kind === 'float') return bits <= 8 ? [4, 1] : [1, 0];
  return bits <= 4 ? [4, 1] : bits <= 6 ? [3, 0] : [1, 0];
}

export class GroupCodec {
  readonly #kernels: Kernels;
  /** The address of the kernels' description of the levels. */
  readonly levels: number;
  /** bfloat16 and float32 hold any weight as it is, and a scale would only push it out of range. */
  readonly #isWide: boolean;
  readonly #bits: number;

  constructor(kernels: Kernels, { format, storage, search, mayNegateScale }: GroupSettings) {
    const description = new Int32Array(12);
    const floats = new Float32Array(description.buffer);
    if (format.kind === 'whole') {
      floats.set([-format.zero, 2 ** format.bits - 1 - format.zero]);
      description.set([format.zero, format.flip], 4);
    } else {
      floats.set([format.signed ? -format.max : 0, format.max, 2 ** (1 - format.bias)]);
      description.set([format.mantissaBits, format.signed ? 2 ** (format.bits - 1) : 0], 3);
    }
    const effort = search ? effortFor(format) : [0, 0];
    description.set(
      [Number(hasOffset(format)), ['F32', 'F16', 'BF16'].indexOf(storage), Number(mayNegateScale), ...effort],
      6,
    );
    floats[11] = REACH[format.bits] ?? 1e6;
    this.#kernels = kernels;
    this.levels = kernels.store(description);
    this.#isWide = format.kind === 'float' && format.bias === 127;
    this.#bits = format.bits;
  }

  fit(source: number, groups: number, size: number, scales: number, offsets: number): void {
    if (!this.#isWide) {
      this.#kernels.exports.fitGroups(source, groups, size, this.levels, scales, offsets);
      return;
    }
    this.#kernels.floats(scales, groups).fill(1);
    this.#kernels.floats(offsets, groups).fill(0);
  }

  /** Writes a 32-bit code for each weight. */
  round(source: number, groups: number, size: number, scales: number, offsets: number, codes: number): void {
    this.#kernels.exports.roundGroups(source, groups, size, this.levels, scales, offsets, codes);
    if (this.#bits < 32 || !this.#isWide) return;
    // float32 has no bits to drop, so its codes are the scaled weights themselves.
    const [values, factors] = [this.#kernels.floats(source, groups * size), this.#kernels.floats(scales, groups)];
    this.#kernels
      .floats(codes, values.length)
      .set(values.map((value, at) => value / (factors[Math.floor(at / size)] || 1)));
  }
}
