// A byte e for the step 2^(e - 128), then 32 doubled E2M1 values: code j in the low nibble, j + 16 in the high one.
import { isSteered, steerRow } from '../feedback/steer';
import { nearestFloat } from '../groups/levels';
import { codes } from '../search/grid';
import { lookUp, maxOfLanes, ROUNDER, splat, spreadSum, square, zeros } from '../simd';
import { expand, gatherBits, moveBits } from './bits';

function stepOf(exponent: i32): v128 {
  return i32x4.splat(exponent < 2 ? 0x200000 << exponent : (exponent - 1) << 23);
}

/** The nearest of 0, 1, 2, 3, 4, 6, 8 and 12. */
function nearestLevel(size: v128): v128 {
  return nearestFloat(f32x4.pmin(splat(12), size), splat(2), i32x4.splat(22 << 23));
}

function errorAt(source: usize, exponent: i32): f32 {
  const gain = f32x4.div(splat(1), stepOf(exponent));
  let error = zeros();
  for (let at: usize = 0; at < 128; at += 16) {
    const size = f32x4.mul(f32x4.abs(v128.load(source + at)), gain);
    error = f32x4.add(error, square(f32x4.sub(size, nearestLevel(size))));
  }
  return f32x4.extract_lane(spreadSum(error), 0);
}

/** Of the step that may clip the largest weight and the one that cannot, the better. */
function chooseExponent(source: usize): i32 {
  let largest = zeros();
  for (let at: usize = 0; at < 128; at += 16) largest = f32x4.pmax(largest, f32x4.abs(v128.load(source + at)));
  const clipping = max(2, (i32x4.extract_lane(maxOfLanes(largest), 0) >> 23) - 2);
  return errorAt(source, clipping) <= errorAt(source, clipping + 1) * 4 ? clipping : clipping + 1;
}

/** Four levels, with 16 added to those of negative weights. */
function signedLevels(source: usize, gain: v128): v128 {
  const value = v128.load(source);
  const level = i32x4.sub(f32x4.add(nearestLevel(f32x4.mul(f32x4.abs(value), gain)), splat(ROUNDER)), splat(ROUNDER));
  return v128.or(level, i32x4.shl(i32x4.shr_u(value, 31), 4));
}

let snappedStep: f32 = 0;
let snappedBlock: usize = 0;

/** Also puts the result in the block, whose plain rounding then finds the same level. */
function snap(value: usize, column: usize, out: usize): void {
  const level = f32x4.extract_lane(nearestLevel(splat(abs(load<f32>(value)) / snappedStep)), 0);
  store<f32>(out, copysign(level * snappedStep, load<f32>(value)));
  store<f32>(snappedBlock + column * 4, load<f32>(out));
}

export function encodeMXFP4(source: usize, rows: usize, columns: usize, _importance: usize, out: usize): void {
  for (const end = source + rows * columns * 4; source < end; out += 17) {
    const exponent = chooseExponent(source);
    const gain = f32x4.div(splat(1), stepOf(exponent));
    if (isSteered) {
      snappedStep = f32x4.extract_lane(stepOf(exponent), 0);
      snappedBlock = source;
      steerRow(snap, false);
    }
    for (let at: usize = 0; at < 32; at += 16, source += 64) {
      const low = i16x8.narrow_i32x4_s(signedLevels(source, gain), signedLevels(source + 16, gain));
      const levels = i8x16.narrow_i16x8_u(
        low,
        i16x8.narrow_i32x4_s(signedLevels(source + 32, gain), signedLevels(source + 48, gain)),
      );
      const sizes = lookUp(i8x16(0, 1, 2, 3, 4, 4, 5, 5, 6, 6, 6, 6, 7, 7, 7, 7), moveBits(levels, 0, 4, 0));
      v128.store(codes + at, v128.or(sizes, moveBits(levels, 4, 1, 3)));
    }
    store<u8>(out, exponent);
    v128.store(out, gatherBits(0, 16, 0, 4), 1);
  }
}

export function decodeMXFP4(source: usize, count: usize, out: usize): void {
  const levels = i8x16(0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12);
  for (const end = out + count * 4; out < end; out += 128, source += 17) {
    const step = stepOf(load<u8>(source));
    expand(lookUp(levels, moveBits(v128.load(source, 1), 0, 4, 0)), step, zeros(), out);
    expand(lookUp(levels, moveBits(v128.load(source, 1), 4, 4, 0)), step, zeros(), out + 64);
  }
}
