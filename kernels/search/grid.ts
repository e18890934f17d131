// What a fit hands to rounding and packing: one block of four rows, a row to a lane.
// A weight decodes to `step * code - minimum`, where symmetric codes count from their middle.
import { isSteered, steerRow } from '../feedback/steer';
import { mulAdd, ROUNDER, reciprocal, splat } from '../simd';
import { nearestUneven, unevenLevels } from './uneven';

export const ROWS: usize = 4;

/** The block's two f16 fields as bit patterns. */
export const blockScale = memory.data(16, 16);
export const blockOffset = memory.data(16, 16);
/** Each sub-block's integer multiples of those fields. */
export const subScales = memory.data(16 * 16, 16);
export const subOffsets = memory.data(16 * 16, 16);

const steps = memory.data(16 * 16, 16);
const minimums = memory.data(16 * 16, 16);
const gains = memory.data(16 * 16, 16);
const shifts = memory.data(16 * 16, 16);

/** One row's codes, a byte each, counted from the lowest level. */
export const codes = memory.data(256 + 16, 16);

/** One row's value of a field above. */
export function field(vectors: usize, index: usize, row: usize): i32 {
  return load<i32>(vectors + index * 16 + row * 4);
}

/** Fixes the levels of a sub-block. `zeroCode` is the code that decodes to `-minimum`. */
export function setLevels(index: i32, step: v128, minimum: v128, zeroCode: f32): void {
  const gain = reciprocal(step);
  v128.store(steps + index * 16, step);
  v128.store(minimums + index * 16, minimum);
  v128.store(gains + index * 16, gain);
  v128.store(shifts + index * 16, mulAdd(minimum, gain, splat(zeroCode)));
}

function roundFour(source: usize, gain: v128, shift: v128): v128 {
  return i32x4.sub(f32x4.add(mulAdd(v128.load(source), gain, shift), splat(ROUNDER)), splat(ROUNDER));
}

/** Which of the codes that its bits could hold a type's packing keeps. */
export enum Kept {
  All,
  AllButLowest,
  AllButHighest,
  Uneven,
}

let snappedRow: usize = 0;
let snappedShift: usize = 0;
let lowestCode: f32 = 0;
let highestCode: f32 = 0;
let snapsUneven = false;

function snap(value: usize, column: usize, out: usize): void {
  const lane = (column >> snappedShift) * 16 + snappedRow * 4;
  const gain = load<f32>(gains + lane);
  const shift = load<f32>(shifts + lane);
  let code = <i32>nearest(max(lowestCode, min(highestCode, load<f32>(value) * gain + shift)));
  if (snapsUneven) code = i8x16.extract_lane_s(unevenLevels(nearestUneven(i8x16.splat(<i8>(code - 128)))), 0) + 128;
  store<u8>(codes + column, code);
  store<f32>(out, (<f32>code - shift) * load<f32>(steps + lane) - (gain === 0 ? load<f32>(minimums + lane) : 0));
}

/** Fills `codes` with the nearest level for each of one row's weights. */
export function roundToLevels(
  source: usize,
  row: usize,
  blockSize: usize,
  subSize: usize,
  bits: i32,
  kept: Kept = Kept.All,
): void {
  if (isSteered) {
    snappedRow = row;
    snappedShift = ctz(subSize);
    lowestCode = kept === Kept.AllButLowest ? 1 : 0;
    highestCode = <f32>((1 << bits) - (kept === Kept.AllButHighest ? 2 : 1));
    snapsUneven = kept === Kept.Uneven;
    steerRow(snap, false);
    return;
  }
  const top = i8x16.splat(<i8>(((<i32>1) << bits) - 1));
  for (let at: usize = 0; at < blockSize; at += 16) {
    const lane = (at / subSize) * 16 + row * 4;
    const gain = v128.load32_splat(gains + lane);
    const shift = v128.load32_splat(shifts + lane);
    const from = source + at * 4;
    const low = i16x8.narrow_i32x4_s(roundFour(from, gain, shift), roundFour(from + 16, gain, shift));
    const high = i16x8.narrow_i32x4_s(roundFour(from + 32, gain, shift), roundFour(from + 48, gain, shift));
    v128.store(codes + at, i8x16.min_u(i8x16.narrow_i16x8_u(low, high), top));
  }
}
