// The 16 unevenly spaced levels of IQ4_NL and IQ4_XS.
import { lookUp } from '../simd';

export function unevenLevels(codes: v128): v128 {
  return lookUp(i8x16(-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113), codes);
}

function halve(signed: v128, codes: v128, bit: i8): v128 {
  // Entry n is the last value that is nearer to level n - 1 than to level n.
  const bounds = i8x16(0, -116, -94, -74, -57, -42, -29, -16, -5, 7, 19, 31, 45, 61, 79, 101);
  const isAbove = i8x16.gt_s(signed, lookUp(bounds, v128.or(codes, i8x16.splat(bit))));
  return v128.or(codes, v128.and(isAbove, i8x16.splat(bit)));
}

/** The code of the level nearest to each signed byte. */
export function nearestUneven(signed: v128): v128 {
  return halve(signed, halve(signed, halve(signed, halve(signed, i8x16.splat(0), 8), 4), 2), 1);
}
