import { splat } from './simd';

const SIGN: i32 = 0x80000000;
const INFINITY_BITS: i32 = 0x7f800000;

/** f16 bit patterns in 32-bit lanes, to floats. */
export function fromHalves(halves: v128): v128 {
  const magnitude = v128.and(halves, i32x4.splat(0x7fff));
  const special = v128.and(i32x4.gt_s(magnitude, i32x4.splat(0x7bff)), i32x4.splat(INFINITY_BITS));
  const normal = v128.or(i32x4.add(i32x4.shl(magnitude, 13), i32x4.splat(112 << 23)), special);
  // Converted as integers, because arithmetic on subnormal floats is very slow on some processors.
  const subnormal = f32x4.mul(f32x4.convert_i32x4_s(magnitude), splat(5.9604644775390625e-8));
  const value = v128.bitselect(subnormal, normal, i32x4.lt_s(magnitude, i32x4.splat(0x400)));
  return v128.or(value, v128.and(i32x4.shl(halves, 16), i32x4.splat(SIGN)));
}

/** Floats to f16 bit patterns in 32-bit lanes, ties to even. Overflow and NaN give infinity. */
export function toHalves(values: v128): v128 {
  const magnitude = i32x4.min_s(f32x4.abs(values), splat(65536));
  // Adding 2^13 times the value's power of two makes the adder drop exactly the bits that f16 lacks.
  const power = i32x4.max_s(v128.and(magnitude, i32x4.splat(INFINITY_BITS)), splat(6.103515625e-5));
  const rounder = i32x4.add(power, i32x4.splat(13 << 23));
  const mantissa = i32x4.sub(f32x4.add(magnitude, rounder), rounder);
  const exponent = i32x4.shr_u(i32x4.sub(power, i32x4.splat(113 << 23)), 13);
  return v128.or(i32x4.add(exponent, mantissa), i32x4.shr_u(v128.and(values, i32x4.splat(SIGN)), 16));
}

/** The f16 at an address, in every lane. */
export function loadHalf(address: usize): v128 {
  return fromHalves(v128.load16_splat(address));
}

/** Nudges a scale by half of f16's smallest step, so that a tiny one rounds outward and never to zero. */
export function awayFromZero(scale: v128): v128 {
  return f32x4.add(scale, v128.or(v128.and(scale, i32x4.splat(SIGN)), splat(2.98e-8)));
}
