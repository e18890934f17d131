// Eight weights as one code: an E8P12 index in the high half, and at three or four bits its residual's in the low one.
import { steeredRow, steerRow } from '../feedback/steer';
import { mulAdd, splat, spreadSum, zeros } from '../simd';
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

/**
 * One tuning sweep over a panel: each code moves to the one nearest its best values, given all others, if that lowers
 * the loss. `slopes` is `errors` times the Hessian, and `square` is the Hessian's block on the diagonal.
 */
export function tuneQuip(
  errors: usize,
  slopes: usize,
  square: usize,
  rows: usize,
  width: usize,
  unit: f32,
  codes: usize,
  stride: usize,
): void {
  scale = unit;
  for (let row: usize = 0; row < rows; row++, errors += width * 4, slopes += width * 4, codes += stride * 4) {
    for (let column: usize = 0; column < width; column += 8) {
      const old = load<u32>(codes + column / 2);
      const block = square + (column * width + column) * 4;
      for (let at: usize = 0; at < 8; at++)
        store<f32>(rest + at * 4, load<f32>(slopes + (column + at) * 4) / load<f32>(block + (at * width + at) * 4));
      for (let half: usize = 0; half < 32; half += 16)
        v128.store(rest + half, f32x4.add(v128.load(rest + half), scaledValues(old, half)));
      const code = nearestCode(rest);
      if (code === old) continue;
      for (let half: usize = 0; half < 32; half += 16)
        v128.store(change + half, f32x4.sub(scaledValues(old, half), scaledValues(code, half)));
      let rise = dot(change, slopes + column * 4) * 2;
      for (let at: usize = 0; at < 8; at++) rise += load<f32>(change + at * 4) * dot(change, block + at * width * 4);
      if (!(rise < 0)) continue;
      store<u32>(codes + column / 2, code);
      for (let half: usize = 0; half < 32; half += 16)
        v128.store(
          errors + column * 4 + half,
          f32x4.add(v128.load(errors + column * 4 + half), v128.load(change + half)),
        );
      for (let later = column + 8; later < width; later += 4) {
        let total = zeros();
        for (let at: usize = 0; at < 8; at++)
          total = mulAdd(
            v128.load32_splat(change + at * 4),
            v128.load(square + ((column + at) * width + later) * 4),
            total,
          );
        v128.store(slopes + later * 4, f32x4.add(v128.load(slopes + later * 4), total));
      }
    }
  }
}
