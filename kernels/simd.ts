/** Adding this to a float under 2^22 leaves its nearest integer in the low bits. */
export const ROUNDER: f32 = 12582912;

export function splat(value: f32): v128 {
  return f32x4.splat(value);
}

export function zeros(): v128 {
  return i32x4.splat(0);
}

/** a * b + c, rounded twice so that every processor gives the same bits. */
export function mulAdd(a: v128, b: v128, c: v128): v128 {
  return f32x4.add(f32x4.mul(a, b), c);
}

/** a * b + c, rounded once where the processor can. Not for encoders, whose bytes must not depend on it. */
export function fused(a: v128, b: v128, c: v128): v128 {
  return f32x4.relaxed_madd(a, b, c);
}

export function square(a: v128): v128 {
  return f32x4.mul(a, a);
}

/** NaN becomes `low`. */
export function clamp(value: v128, low: f32, high: f32): v128 {
  return f32x4.pmin(splat(high), f32x4.pmax(splat(low), value));
}

/** 1 / value, or 0 where the value is too small to divide by. */
export function reciprocal(value: v128): v128 {
  return v128.and(f32x4.div(splat(1), value), f32x4.gt(f32x4.abs(value), splat(1e-30)));
}

/** Of each pair of lanes, the one further from zero. */
export function extreme(a: v128, b: v128): v128 {
  return v128.bitselect(a, b, f32x4.gt(f32x4.abs(a), f32x4.abs(b)));
}

export function maxOfLanes(value: v128): v128 {
  const halves = f32x4.pmax(value, f32x4.shuffle(value, value, 2, 3, 0, 1));
  return f32x4.pmax(halves, f32x4.shuffle(halves, halves, 1, 0, 3, 2));
}

export function sumOfLanes(value: v128): f64 {
  const low = <f64>f32x4.extract_lane(value, 0) + <f64>f32x4.extract_lane(value, 1);
  return low + <f64>f32x4.extract_lane(value, 2) + <f64>f32x4.extract_lane(value, 3);
}

/**
 * a * b / 2^15 in 16-bit lanes, rounded. The relaxed form is one instruction where the strict one is
 * five. Processors disagree only on -32768 * -32768, so one operand must never be -32768.
 */
export function mulFraction(a: v128, b: v128): v128 {
  return i16x8.relaxed_q15mulr_s(a, b);
}

/** Rounds two float vectors and interleaves them as 16-bit integers: a0 b0 a1 b1 and so on. */
export function roundToPairs(a: v128, b: v128): v128 {
  const low = f32x4.add(a, splat(ROUNDER));
  const high = i32x4.shl(f32x4.add(b, splat(ROUNDER)), 16);
  return i16x8.shuffle(low, high, 0, 9, 2, 11, 4, 13, 6, 15);
}

/** Stores a 4 x 4 patch of floats, as one vector a column. Strides are in bytes. */
export function transpose4(source: usize, stride: usize, out: usize, outStride: usize): void {
  const row0 = v128.load(source);
  const row1 = v128.load(source + stride);
  const row2 = v128.load(source + 2 * stride);
  const row3 = v128.load(source + 3 * stride);
  const left01 = i32x4.shuffle(row0, row1, 0, 4, 1, 5);
  const left23 = i32x4.shuffle(row2, row3, 0, 4, 1, 5);
  const right01 = i32x4.shuffle(row0, row1, 2, 6, 3, 7);
  const right23 = i32x4.shuffle(row2, row3, 2, 6, 3, 7);
  v128.store(out, i64x2.shuffle(left01, left23, 0, 2));
  v128.store(out + outStride, i64x2.shuffle(left01, left23, 1, 3));
  v128.store(out + 2 * outStride, i64x2.shuffle(right01, right23, 0, 2));
  v128.store(out + 3 * outStride, i64x2.shuffle(right01, right23, 1, 3));
}

/** The sum of the lanes, in every lane. */
export function spreadSum(value: v128): v128 {
  const halves = f32x4.add(value, f32x4.shuffle(value, value, 2, 3, 0, 1));
  return f32x4.add(halves, f32x4.shuffle(halves, halves, 1, 0, 3, 2));
}

/** Each byte's entry in a table of 16. Processors disagree only on places from 16 up, so there must be none. */
export function lookUp(table: v128, places: v128): v128 {
  return i8x16.relaxed_swizzle(table, places);
}
