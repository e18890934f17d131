// What a code of a few bits stands for.
import type { Kernels } from './kernels.ts';

/** The code less `zero`, after its `flip` bits are inverted. Flipping the top bit reads two's complement. */
export interface WholeNumbers {
  kind: 'whole';
  bits: number;
  zero: number;
  flip: number;
}

export interface SmallFloat {
  kind: 'float';
  bits: number;
  signed: boolean;
  mantissaBits: number;
  bias: number;
  /** The largest finite value. Codes above it are NaN. */
  max: number;
  /** Before sdnq 0.2.2 the lowest exponent had no subnormals; from 0.1.6 its zero was 1 in formats with one exponent bit. */
  lowestExponent?: 'normal' | 'normalWithOne';
}

export type NumberFormat = WholeNumbers | SmallFloat | { kind: 'table'; bits: number; values: Float32Array };

export const unsigned = (bits: number): WholeNumbers => ({ kind: 'whole', bits, zero: 0, flip: 0 });
export const offsetBinary = (bits: number): WholeNumbers => ({ ...unsigned(bits), zero: 2 ** (bits - 1) });
export const twosComplement = (bits: number): WholeNumbers => ({ ...offsetBinary(bits), flip: 2 ** (bits - 1) });

/** By default a float has no infinity or NaN, and the usual bias. */
export function smallFloat(
  exponentBits: number,
  mantissaBits: number,
  signed: boolean,
  changes: Partial<SmallFloat> = {},
): SmallFloat {
  const bias = 2 ** (exponentBits - 1) - 1;
  const max = 2 ** (2 ** exponentBits - 1 - bias) * (2 - 2 ** -mantissaBits);
  return {
    kind: 'float',
    bits: exponentBits + mantissaBits + Number(signed),
    signed,
    mantissaBits,
    bias,
    max,
    ...changes,
  };
}

export const E2M1 = smallFloat(2, 1, true);
export const E4M3 = smallFloat(4, 3, true, { max: 448 });
export const E5M2 = smallFloat(5, 2, true, { max: 57344 });
export const E4M3_FNUZ = smallFloat(4, 3, true, { bias: 8, max: 240 });
export const E5M2_FNUZ = smallFloat(5, 2, true, { bias: 16, max: 57344 });

export function tableOf(bits: number, meaning: (code: number) => number): NumberFormat {
  return { kind: 'table', bits, values: Float32Array.from({ length: 2 ** bits }, (_, code) => meaning(code)) };
}

export const E8M0 = tableOf(8, (code) => (code === 255 ? Number.NaN : 2 ** (code - 127)));

function floatValue({ bits, signed, mantissaBits, bias, max, lowestExponent }: SmallFloat, code: number): number {
  const magnitudes = 2 ** (bits - Number(signed));
  const exponent = Math.floor((code % magnitudes) / 2 ** mantissaBits);
  const fraction = (code % 2 ** mantissaBits) / 2 ** mantissaBits;
  let magnitude = exponent > 0 ? 2 ** (exponent - bias) * (1 + fraction) : 2 ** (1 - bias) * fraction;
  if (exponent === 0 && lowestExponent) {
    magnitude = fraction > 0 || (lowestExponent === 'normalWithOne' && bias === 0) ? 2 ** -bias * (1 + fraction) : 0;
  }
  return magnitude > max ? Number.NaN : code >= magnitudes ? -magnitude : magnitude;
}

const floatTables = new Map<string, Float32Array>();

/** Turns 32-bit codes into their values, in place. */
export function codesToValues(kernels: Kernels, format: NumberFormat, codes: number, count: number): void {
  using _ = kernels.scope();
  if (format.kind === 'whole')
    kernels.exports.codesToFloats(
      codes,
      count,
      format.flip,
      format.zero,
      Number(format.bits === 32 && format.zero === 0),
    );
  else if (format.kind === 'table') kernels.exports.lookUpCodes(codes, count, kernels.store(format.values));
  else if (format.bits < 32) {
    const makeTable = () => Float32Array.from({ length: 2 ** format.bits }, (_, code) => floatValue(format, code));
    kernels.exports.lookUpCodes(
      codes,
      count,
      kernels.store(floatTables.getOrInsertComputed(JSON.stringify(format), makeTable)),
    );
  }
}
