// Eight weights as one code: an E8P12 index in the high half, and at three or four bits its residual's in the low one.
import { steeredRow, steerRow } from '../feedback/steer';
import { mulAdd, splat, spreadSum } from '../simd';
import { ballHalf, nearestInBall, prepareBall } from './e8-ball';
import { codewordHalf, nearestCodeword, prepareE8p } from './e8p';

export let bits: i32 = 2;
let residualScale: f32 = 1;
/** What a codeword's unit is in the weights. */
let scale: f32 = 1;
const rest = memory.data(32, 16);
const change = memory.data(32, 16);

export function useQuip(width: i32, residual: f32): void {
  prepareE8p();
  prepareBall();
  bits = width;
  residualScale = residual;
}

export function valuesOf(code: u32, half: usize): v128 {
  const first = codewordHalf(code >> 16, half);
  if (bits === 2) return first;
  return mulAdd(
    bits === 3 ? ballHalf(code & 255, half) : codewordHalf(code & 65535, half),
    splat(1 / residualScale),
    first,
  );
}

function scaledValues(code: u32, half: usize): v128 {
  return f32x4.mul(valuesOf(code, half), splat(scale));
}

/** `values` may be `rest`. */
function nearestCode(values: usize): u32 {
  for (let half: usize = 0; half < 32; half += 16)
    v128.store(rest + half, f32x4.div(v128.load(values + half), splat(scale)));
  const first = nearestCodeword(rest);
  if (bits === 2) return first << 16;
  for (let half: usize = 0; half < 32; half += 16)
    v128.store(
      rest + half,
      f32x4.mul(f32x4.sub(v128.load(rest + half), codewordHalf(first, half)), splat(residualScale)),
    );
  return (first << 16) | (bits === 3 ? nearestInBall(rest) : nearestCodeword(rest));
}

export function roundQuip(values: usize, count: usize, unit: f32, codes: usize): void {
  scale = unit;
  for (let at: usize = 0; at < count; at += 8) store<u32>(codes + at / 2, nearestCode(values + at * 4));
}

let snappedCodes: usize = 0;
let codesInRow: usize = 0;

function snap(values: usize, column: usize, out: usize): void {
  const code = nearestCode(values);
  store<u32>(snappedCodes + (steeredRow * codesInRow + column / 8) * 4, code);
  v128.store(out, scaledValues(code, 0));
  v128.store(out, scaledValues(code, 16), 16);
}

/** Steers a block. `codes` is its first code in a matrix with `stride` of them to a row. */
export function steerQuip(rows: usize, unit: f32, codes: usize, stride: usize): void {
  scale = unit;
  snappedCodes = codes;
  codesInRow = stride;
  for (let row: usize = 0; row < rows; row++) steerRow(snap, true);
}

function dot(first: usize, second: usize): f32 {
  const products = mulAdd(v128.load(first), v128.load(second), f32x4.mul(v128.load(first, 16), v128.load(second, 16)));
  return f32x4.extract_lane(spreadSum(products), 0);
}

/** Moves a code to the one nearest its best values, given all others, if that lowers the loss. Leaves the move in `change`. */
function improve(place: usize, slopes: usize, block: usize, stride: usize): bool {
  const old = load<u32>(place);
  for (let at: usize = 0; at < 8; at++)
    store<f32>(rest + at * 4, load<f32>(slopes + at * 4) / load<f32>(block + at * (stride + 4)));
  for (let half: usize = 0; half < 32; half += 16)
    v128.store(rest + half, f32x4.add(v128.load(rest + half), scaledValues(old, half)));
  const code = nearestCode(rest);
  if (code === old) return false;
  for (let half: usize = 0; half < 32; half += 16)
    v128.store(change + half, f32x4.sub(scaledValues(old, half), scaledValues(code, half)));
  let rise = dot(change, slopes) * 2;
  for (let at: usize = 0; at < 8; at++) rise += load<f32>(change + at * 4) * dot(change, block + at * stride);
  if (rise < 0) store<u32>(place, code);
  return rise < 0;
}

/**
 * One tuning sweep over the `width` columns from `first`, whose rows of the Hessian are at `band`. `slopes` is the errors
 * times the Hessian, and is kept so. Returns how many codes changed.
 */
export function tuneQuip(
  slopes: usize,
  codes: usize,
  rows: usize,
  columns: usize,
  band: usize,
  first: usize,
  width: usize,
  unit: f32,
): u32 {
  scale = unit;
  const stride = columns * 4;
  let changes: u32 = 0;
  for (let column = first; column < first + width; column += 8, band += 8 * stride) {
    for (let row: usize = 0; row < rows; row++) {
      const own = slopes + row * stride;
      if (!improve(codes + (row * columns + column) / 2, own + column * 4, band + column * 4, stride)) continue;
      changes++;
      for (let pair: usize = 0; pair < 8; pair += 2) {
        const line = band + pair * stride;
        const even = v128.load32_splat(change + pair * 4);
        const odd = v128.load32_splat(change + pair * 4, 4);
        for (let at: usize = 0; at < stride; at += 16)
          v128.store(
            own + at,
            mulAdd(even, v128.load(line + at), mulAdd(odd, v128.load(line + stride + at), v128.load(own + at))),
          );
      }
    }
  }
  return changes;
}
