// Moving fields of 16 codes at a time between whole bytes and their places in a block.
import { codes } from '../search/grid';

export function codesAt(index: usize): v128 {
  return v128.load(codes + index);
}

/** Bits `from` to `from + width` of each byte, moved to start at bit `to`. */
export function moveBits(bytes: v128, from: i32, width: i32, to: i32): v128 {
  const moved = from >= to ? i16x8.shr_u(bytes, from - to) : i16x8.shl(bytes, to - from);
  return v128.and(moved, i8x16.splat(<i8>((((<i32>1) << width) - 1) << to)));
}

/** Gathers a `width`-bit field of the codes at `first`, `first + stride` and so on until each byte is full. */
export function gatherBits(first: usize, stride: usize, from: i32, width: i32): v128 {
  let packed = moveBits(codesAt(first), from, width, 0);
  for (let slot = 1; slot < 8 / width; slot++) {
    packed = v128.or(packed, i16x8.shl(moveBits(codesAt(first + slot * stride), from, width, 0), slot * width));
  }
  return packed;
}

/** Stores two-bit fields the way K-quants do: each half of the block in 32 bytes, four codes a byte. */
export function packTwoBitFields(from: i32, out: usize): void {
  for (let at: usize = 0; at < 64; at += 16) v128.store(out + at, gatherBits((at / 32) * 128 + (at % 32), 32, from, 2));
}

/** The two-bit fields of the 16 codes from `index`, laid out as above. */
export function twoBitFieldsAt(source: usize, index: usize): v128 {
  return moveBits(v128.load(source + (index / 128) * 32 + (index % 32)), <i32>((index % 128) / 32) * 2, 2, 0);
}

/** Stores one bit of each of 256 codes in 32 bytes: code i in byte i % 32, at bit i / 32. */
export function packTopBits(from: i32, out: usize): void {
  v128.store(out, gatherBits(0, 32, from, 1));
  v128.store(out, gatherBits(16, 32, from, 1), 16);
}

/** The bits of the 16 codes from `index`, laid out as above and moved to bit `to`. */
export function topBitsAt(source: usize, index: usize, to: i32): v128 {
  return i16x8.shl(moveBits(v128.load(source + (index % 32)), <i32>(index / 32), 1, 0), to);
}

function storeFour(integers: v128, step: v128, minimum: v128, out: usize): void {
  v128.store(out, f32x4.sub(f32x4.mul(f32x4.convert_i32x4_s(integers), step), minimum));
}

/** Writes `step * code - minimum` for 16 signed bytes. */
export function expand(signed: v128, step: v128, minimum: v128, out: usize): void {
  const low = i16x8.extend_low_i8x16_s(signed);
  const high = i16x8.extend_high_i8x16_s(signed);
  storeFour(i32x4.extend_low_i16x8_s(low), step, minimum, out);
  storeFour(i32x4.extend_high_i16x8_s(low), step, minimum, out + 16);
  storeFour(i32x4.extend_low_i16x8_s(high), step, minimum, out + 32);
  storeFour(i32x4.extend_high_i16x8_s(high), step, minimum, out + 48);
}

/** Writes `step * (code - middle)` for 16 codes. */
export function expandCentred(unsigned: v128, middle: i32, step: v128, out: usize): void {
  expand(i8x16.sub(unsigned, i8x16.splat(<i8>middle)), step, i32x4.splat(0), out);
}

/** An integer sub-block scale times its block's. */
export function times(blockValue: v128, multiple: i32): v128 {
  return f32x4.mul(blockValue, f32x4.convert_i32x4_s(i32x4.splat(multiple)));
}
