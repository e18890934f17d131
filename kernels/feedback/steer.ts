// Error feedback within one panel of columns. A codec fits a block's scales as always, and then hands `steerRow` its
// way of rounding. With H = G G' and G lower triangular, columns go from last to first, and fixing column j at an
// error of e moves each earlier column k by -e G[j, j] inverse(G)[j, k].
import { mulAdd, splat } from '../simd';

/** Writes at `out` the nearest levels to the values of one column, or of eight. `column` counts within the block. */
export type Snap = (values: usize, column: usize, out: usize) => void;

/** Whether the encoder that runs now must round by `steerRow`. */
export let isSteered = false;
/** The row that is being rounded. */
export let steeredRow: usize = 0;

let panel: usize = 0;
let width: usize = 0;
let inverse: usize = 0;
let order: usize = 0;
let blockStart: usize = 0;
let blockSize: usize = 0;
let firstColumn: usize = 0;
let loss: f64 = 0;

const snapped = memory.data(32, 16);
const moves = memory.data(8 * 16, 16);

/** Copies runs of eight columns: to their places in `order` if `spreads`, and else from them. Strides count floats. */
export function reorderColumns(
  source: usize,
  sourceStride: usize,
  out: usize,
  outStride: usize,
  rows: usize,
  columns: usize,
  places: usize,
  firstPlace: usize,
  spreads: bool,
): void {
  for (let row: usize = 0; row < rows; row++, source += sourceStride * 4, out += outStride * 4) {
    for (let at: usize = 0; at < columns; at += 8) {
      const place = <usize>load<u32>(places + at / 2) - firstPlace;
      const from = source + (spreads ? at : place) * 4;
      const to = out + (spreads ? place : at) * 4;
      v128.store(to, v128.load(from));
      v128.store(to, v128.load(from, 16), 16);
    }
  }
}

/** Steers the next encoder over a block of `values`, whose columns lie in `places`' order. `first` is its first column. */
export function beginSteering(
  values: usize,
  panelWidth: usize,
  inverted: usize,
  places: usize,
  start: usize,
  size: usize,
  first: usize,
): void {
  panel = values;
  width = panelWidth;
  inverse = inverted;
  order = places;
  blockStart = start;
  blockSize = size;
  firstColumn = first;
  steeredRow = 0;
  loss = 0;
  isSteered = true;
}

/** Returns what the block's errors cost. */
export function endSteering(): f64 {
  isSteered = false;
  return loss;
}

function spreadMoves(row: usize, place: usize): void {
  const stride = width * 4;
  for (let at: usize = 0, line = inverse + place * stride; at < place * 4; at += 32, line += 32) {
    let low = v128.load(row + at);
    let high = v128.load(row + at, 16);
    for (let from = line, move = moves; move < moves + 128; from += stride, move += 16) {
      low = mulAdd(v128.load(move), v128.load(from), low);
      high = mulAdd(v128.load(move), v128.load(from, 16), high);
    }
    v128.store(row + at, low);
    v128.store(row + at, high, 16);
  }
}

/** Rounds the next row's block, and leaves what it decodes to in the panel. `byEights` says what `snap` takes. */
export function steerRow(snap: Snap, byEights: bool): void {
  const row = panel + steeredRow * width * 4;
  for (let place = blockStart + blockSize; place > blockStart;) {
    place -= 8;
    const column = <usize>load<u32>(order + place / 2) - firstColumn;
    const at = row + place * 4;
    if (byEights) snap(at, column, snapped);
    for (let member = 7; member >= 0; member--) {
      const bytes = <usize>member * 4;
      if (!byEights) snap(at + bytes, column + member, snapped + bytes);
      const line = inverse + ((place + member) * width + place) * 4;
      const move = splat((load<f32>(snapped + bytes) - load<f32>(at + bytes)) / load<f32>(line + bytes));
      loss += <f64>f32x4.extract_lane(f32x4.mul(move, move), 0);
      v128.store(moves + bytes * 4, move);
      v128.store(at, mulAdd(move, v128.load(line), v128.load(at)));
      v128.store(at, mulAdd(move, v128.load(line, 16), v128.load(at, 16)), 16);
    }
    v128.store(at, v128.load(snapped));
    v128.store(at, v128.load(snapped, 16), 16);
    spreadMoves(row, place);
  }
  steeredRow++;
}
