// Five base-3 digits a byte, as a fraction of 256 with the first digit highest: 32 bytes for 160 codes,
// 16 for 80, and 4 for the last 16. A byte's codes lie as far apart as its run is long. Then an f16 step.
import { loadHalf } from '../half';
import { codes } from '../search/grid';
import { fitTernary } from '../search/ternary';
import { mulFraction } from '../simd';
import { codesAt, expandCentred } from './bits';

/** Eight bytes, in the vector's low half. */
function packDigits(first: usize, stride: usize, digits: usize): v128 {
  let number = i16x8.splat(0);
  for (let digit: usize = 0; digit < 5; digit++) {
    number = i16x8.mul(number, i16x8.splat(3));
    if (digit < digits) number = i16x8.add(number, v128.load8x8_u(codes + first + digit * stride));
  }
  // The sum is number * 256 / 243, rounded up, for every number below 243.
  const extra = mulFraction(i16x8.add(i16x8.mul(number, i16x8.splat(3)), i16x8.splat(28)), i16x8.splat(585));
  return i8x16.narrow_i16x8_u(i16x8.add(number, extra), number);
}

function unpackDigits(source: usize, first: usize, stride: usize, digits: usize): void {
  let fraction = v128.load8x8_u(source);
  for (let digit: usize = 0; digit < digits; digit++) {
    const tripled = i16x8.mul(fraction, i16x8.splat(3));
    v128.store64_lane(codes + first + digit * stride, i8x16.narrow_i16x8_u(i16x8.shr_u(tripled, 8), tripled), 0);
    fraction = v128.and(tripled, i16x8.splat(255));
  }
}

export function encodeTQ1_0(source: usize, rows: usize, columns: usize, _importance: usize, out: usize): void {
  for (const end = source + rows * columns * 4; source < end; source += 1024, out += 54) {
    store<u16>(out, fitTernary(source), 52);
    for (let at: usize = 0; at < 48; at += 8)
      v128.store64_lane(out + at, packDigits(at < 32 ? at : at + 128, at < 32 ? 32 : 16, 5), 0);
    v128.store32_lane(out + 48, packDigits(240, 4, 4), 0);
  }
}

export function decodeTQ1_0(source: usize, count: usize, out: usize): void {
  for (const end = out + count * 4; out < end; out += 1024, source += 54) {
    for (let at: usize = 0; at < 48; at += 8) unpackDigits(source + at, at < 32 ? at : at + 128, at < 32 ? 32 : 16, 5);
    unpackDigits(source + 48, 240, 4, 4);
    for (let at: usize = 0; at < 256; at += 16) expandCentred(codesAt(at), 1, loadHalf(source + 52), out + at * 4);
  }
}
