// The levels of a group: a weight decodes to `level * scale + offset`, where the levels are whole numbers
// or the values of a small float. Groups have any length, so their weights lie along the lanes.
import { fromHalves, toHalves } from '../half';
import { splat } from '../simd';

/** Written by src/codecs/groups.ts. */
@unmanaged
export class GroupLevels {
  lowest: f32;
  highest: f32;
  /** 0 for whole numbers. */
  smallestNormal: f32;
  mantissaBits: i32;
  /** Whole numbers: added to a level to make its code. Floats: the sign bit. */
  codeMark: i32;
  /** Whole numbers: the bits of a code to invert, which makes two's complement. */
  flip: i32;
  hasOffset: i32;
  /** How scales and offsets are stored: 0 as f32, 1 as f16, 2 as bf16. */
  storage: i32;
  mayNegateScale: i32;
  /** Clippings to try besides none, and rounds of least squares after them. */
  openings: i32;
  polishes: i32;
  /** Where the outermost level of a bell curve is best put, in standard deviations. */
  reach: f32;
}

const EXPONENT_BITS: i32 = 0x7f800000;

/** The power of two that sets a small float's spacing at this magnitude. */
export function binadeOf(magnitude: v128, smallestNormal: v128): v128 {
  return i32x4.max_s(v128.and(magnitude, i32x4.splat(EXPONENT_BITS)), smallestNormal);
}

/** The nearest small float to values within its range. `droppedBits` is `(23 - mantissa bits) << 23`. */
export function nearestFloat(values: v128, smallestNormal: v128, droppedBits: v128): v128 {
  const magnitude = f32x4.abs(values);
  const rounder = i32x4.add(binadeOf(magnitude, smallestNormal), droppedBits);
  return v128.or(f32x4.sub(f32x4.add(magnitude, rounder), rounder), v128.xor(values, magnitude));
}

/** A scale or an offset as the file will hold it. */
export function asStored(value: f32, storage: i32): f32 {
  if (storage === 1) return f32x4.extract_lane(fromHalves(toHalves(splat(value))), 0);
  const bits = reinterpret<u32>(value);
  return storage === 2 ? reinterpret<f32>((bits + 0x7fff + ((bits >> 16) & 1)) & 0xffff0000) : value;
}

export function inverseOf(scale: f32): f32 {
  return abs(scale) > 1e-36 ? 1 / scale : 0;
}
