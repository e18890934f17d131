// The fit that all grid types share. Each sub-block is rounded once at a step guessed from its size, which
// sizes the block's scale; then at whole sub-scales around its best step. The scale is refitted last.
import { isSteered, steerRow } from '../feedback/steer';
import { loadHalf, toHalves } from '../half';
import { maxOfLanes, mulAdd, reciprocal, splat, spreadSum, square, zeros } from '../simd';
import {
  decodedAt,
  halfScale,
  levelsAt,
  multipleOf,
  pointAt,
  SHIFT,
  Signs,
  setPoint,
  setSigns,
  setSubScale,
  shiftOf,
  signMask,
  signs,
  signsAt,
  subScaleAt,
  subSize,
  topSubScale,
} from './block';
import { coordinatesOf, groupSize, nearestPoint, topLevel } from './lattice';

/** The block's weights over their RMS, with the stored signs taken off, and how much each counts. */
const values = memory.data(256 * 4 + 16, 16);
const weights = memory.data(256 * 4, 16);
/** A sub-block's best points and shifts while others are tried. */
const keptPoints = memory.data(8 * 4, 16);
const keptSigns = memory.data(4);
const spanPoints = memory.data(4 * 4, 16);

/** The RMS of the levels that a bell curve's weights take, and the weights that share a shift. */
let usualLevel: f32 = 0;
let shiftSpan: i32 = 0;
/** The weighted sums of value times level, and of level squared, from the last rounding. */
let covariance: f32 = 0;
let spread: f32 = 0;

function total(lanes: v128): f32 {
  return f32x4.extract_lane(spreadSum(lanes), 0);
}

/** Makes the number of minuses among 8 weights even, by giving the wrong sign to the one that it costs least. */
function evenOut(index: i32, bits: i32): i32 {
  const low = f32x4.mul(v128.load(values + index * 4), v128.load(weights + index * 4));
  const high = f32x4.mul(v128.load(values + index * 4, 16), v128.load(weights + index * 4, 16));
  const least = f32x4.neg(maxOfLanes(f32x4.neg(f32x4.pmin(low, high))));
  const cheapest = i32x4.bitmask(f32x4.eq(low, least)) | (i32x4.bitmask(f32x4.eq(high, least)) << 4) | 128;
  const flipped = cheapest & -cheapest & -(popcnt(bits) & 1);
  v128.store(values + index * 4, v128.xor(v128.load(values + index * 4), signMask(flipped)));
  v128.store(values + index * 4, v128.xor(v128.load(values + index * 4, 16), signMask(flipped >> 4)), 16);
  return bits ^ flipped;
}

/** Takes the signs of the eight weights at `source`, whose sizes are in `values` from `index`. */
function takeSigns(source: usize, index: i32): void {
  const bits = i32x4.bitmask(v128.load(source)) | (i32x4.bitmask(v128.load(source, 16)) << 4);
  setSigns(index >> 3, signs === Signs.Even ? evenOut(index, bits) : bits);
}

/** Returns the block's RMS. */
function loadBlock(source: usize, importance: usize): v128 {
  let squares = zeros();
  for (let at = 0; at < 1024; at += 16) squares = f32x4.add(squares, square(v128.load(source + at)));
  const size = f32x4.sqrt(f32x4.mul(spreadSum(squares), splat(1.0 / 256)));
  const perSize = reciprocal(size);
  for (let at = 0; at < 1024; at += 16) {
    const value = f32x4.mul(v128.load(source + at), perSize);
    v128.store(values + at, signs === Signs.Shifted ? value : f32x4.abs(value));
    // Large weights count a little more. Much more, and one outlier would lift its neighbours' lowest level.
    const say = f32x4.sqrt(f32x4.add(square(value), splat(100)));
    v128.store(weights + at, importance ? f32x4.mul(say, v128.load(importance + at)) : say);
  }
  for (let index = 0; index < 256 && signs !== Signs.Shifted; index += 8) takeSigns(source + index * 4, index);
  return size;
}

/** Rounds the groups that share a shift against each shift in `first..last`, and keeps the best. 0 is none. */
function roundShifted(start: i32, step: f32, first: i32, last: i32): void {
  let best: f32 = Infinity;
  for (let guess = first; guess <= last; guess += 2) {
    let residuals = zeros();
    let errors = zeros();
    for (let index = start; index < start + shiftSpan; index += 8) {
      const point = nearestPoint(
        values + index * 4,
        weights + index * 4,
        splat(1 / step),
        splat(<f32>guess * SHIFT),
        pointAt(index >> 3),
      );
      store<i32>(spanPoints + (index - start) / 2, point);
      for (let half = 0; half < 32; half += 16) {
        const gap = f32x4.sub(
          v128.load(values + index * 4 + half),
          f32x4.mul(v128.load(coordinatesOf(point) + half), splat(step)),
        );
        const weighted = f32x4.mul(gap, v128.load(weights + index * 4 + half));
        residuals = f32x4.add(residuals, weighted);
        errors = mulAdd(weighted, gap, errors);
      }
    }
    const residual = total(residuals);
    const error = total(errors) - step * SHIFT * 2 * abs(residual);
    if (!(error < best)) continue;
    best = error;
    for (let index = start; index < start + shiftSpan; index += 8) {
      setPoint(index >> 3, load<i32>(spanPoints + (index - start) / 2));
      setSigns(index >> 3, <i32>(residual < 0));
    }
  }
}

function measure(start: i32): void {
  let products = zeros();
  let squares = zeros();
  for (let index = start; index < start + subSize; index += 4) {
    const levels = levelsAt(index);
    const weighted = f32x4.mul(levels, v128.load(weights + index * 4));
    products = mulAdd(weighted, v128.load(values + index * 4), products);
    squares = mulAdd(weighted, levels, squares);
  }
  covariance = total(products);
  spread = total(squares) + <f32>1e-30;
}

/** Only a `thorough` rounding tries both shifts: the others round without one, and then take the better. */
function roundSubBlock(start: i32, step: f32, thorough: bool): void {
  if (signs === Signs.Shifted) {
    for (let index = start; index < start + subSize; index += shiftSpan)
      roundShifted(index, step, -(<i32>thorough), <i32>thorough);
  } else {
    for (let index = start, group = start / groupSize; index < start + subSize; index += groupSize, group++) {
      setPoint(group, nearestPoint(values + index * 4, weights + index * 4, splat(1 / step), zeros(), pointAt(group)));
    }
  }
  measure(start);
}

/** From the weights' RMS, but with room for a lone large one. */
function guessStep(start: i32): f32 {
  let energy = zeros();
  let largest = zeros();
  for (let index = start; index < start + subSize; index += 4) {
    const value = v128.load(values + index * 4);
    energy = f32x4.add(energy, square(value));
    largest = f32x4.pmax(largest, f32x4.abs(value));
  }
  const bySize = sqrt(total(energy) / <f32>subSize) / usualLevel;
  return max<f32>(
    1e-6,
    max(bySize, (f32x4.extract_lane(maxOfLanes(largest), 0) / topLevel) * (groupSize === 8 ? 0.7 : 0.9)),
  );
}

function copyChoice(start: i32, back: bool): void {
  for (let at = 0, group = start / groupSize; at < subSize / groupSize; at++, group++) {
    if (back) setPoint(group, load<i32>(keptPoints + at * 4));
    else store<i32>(keptPoints + at * 4, pointAt(group));
    if (signs !== Signs.Shifted) continue;
    if (back) setSigns(group, load<u8>(keptSigns + at));
    else store<u8>(keptSigns + at, signsAt(group));
  }
}

function subScaleNear(multiple: f32): i32 {
  return max(0, min(topSubScale, <i32>nearest(multiple * 0.5 - 0.5)));
}

/** Tries `turns` sub-scales: the nearest to the free step, then those beside the best so far. */
function chooseSubScale(sub: i32, scale: f32, turns: i32): void {
  const start = sub * subSize;
  let best: f32 = Infinity;
  let chosen = 0;
  let tried = 0;
  measure(start);
  for (let turn = 0; ; turn++) {
    const fitting = subScaleNear(covariance / spread / scale);
    const fitted = scale * multipleOf(fitting);
    const error = fitted * (fitted * spread - covariance * 2);
    if (turn === 0 || error < best) {
      best = error;
      chosen = fitting;
      copyChoice(start, false);
    } else copyChoice(start, true);
    if (turn === turns) break;
    // Neighbours come in the order 0, +1, -1, +2 and so on, in strides that keep their steps a tenth apart.
    const stride = chosen >= 8 && groupSize === 8 ? 2 : 1;
    let next = chosen;
    for (let hop = 1; hop < 8 && (<u32>next > <u32>topSubScale || tried & (1 << next)); hop++) {
      next = chosen + (hop & 1 ? (hop + 1) >> 1 : -(hop >> 1)) * stride;
    }
    next = max(0, min(topSubScale, next));
    tried |= 1 << next;
    roundSubBlock(start, scale * multipleOf(next), turn === 0);
  }
  setSubScale(sub, chosen);
}

function energyOf(): f32 {
  let energy = zeros();
  for (let at = 0; at < 1024; at += 16)
    energy = mulAdd(square(v128.load(values + at)), v128.load(weights + at), energy);
  return total(energy);
}

function fitBlock(source: usize, importance: usize, turns: i32): void {
  const size = loadBlock(source, importance);
  const count = 256 / subSize;
  let largest: f32 = 1e-6;
  for (let group = 0; group < 256 / groupSize; group++) setPoint(group, 0);
  for (let sub = 0; sub < count; sub++) {
    roundSubBlock(sub * subSize, guessStep(sub * subSize), false);
    largest = max(largest, covariance / spread);
  }
  let products: f32 = 0;
  let squares: f32 = 0;
  for (let sub = 0; sub < count; sub++) {
    chooseSubScale(sub, largest / multipleOf(topSubScale), turns);
    measure(sub * subSize);
    const multiple = multipleOf(subScaleAt(sub));
    products += covariance * multiple;
    squares += spread * multiple * multiple;
  }
  // Least squares shrinks the weights by the share of their energy that it loses. Part of that is given back.
  const lost = min<f32>(0.3, (energyOf() * squares) / (products * products) - 1);
  const scale = products > 0 ? (products / squares) * (lost * 0.5 + 1) : 0;
  v128.store(halfScale, toHalves(f32x4.mul(size, splat(scale))));
}

/** Rounds eight weights again, against the scales and the shift that the fit chose. */
function snap(source: usize, column: usize, out: usize): void {
  const index = <i32>column;
  const isShifted = signs === Signs.Shifted;
  const step = f32x4.mul(loadHalf(halfScale), splat(multipleOf(subScaleAt(index / subSize))));
  for (let half = 0; half < 32; half += 16)
    v128.store(values + index * 4 + half, isShifted ? v128.load(source + half) : f32x4.abs(v128.load(source + half)));
  if (!isShifted) takeSigns(source, index);
  const shift = isShifted ? shiftOf(signsAt(index >> 3)) : zeros();
  for (let at = index; at < index + 8; at += groupSize)
    setPoint(
      at / groupSize,
      nearestPoint(values + at * 4, weights + at * 4, reciprocal(step), shift, pointAt(at / groupSize)),
    );
  v128.store(out, decodedAt(index, step));
  v128.store(out, decodedAt(index + 4, step), 16);
}

/** `level` is the RMS of the levels that ordinary weights take, and `span` the weights that share a shift. */
export function encodeGridBlocks(
  source: usize,
  rows: usize,
  columns: usize,
  importance: usize,
  out: usize,
  blockBytes: usize,
  level: f32,
  span: i32,
  turns: i32,
  pack: (out: usize) => void,
): void {
  usualLevel = level;
  shiftSpan = span;
  for (let row: usize = 0; row < rows; row++) {
    for (let at: usize = 0; at < columns * 4; at += 1024, source += 1024, out += blockBytes) {
      fitBlock(source, importance ? importance + at : 0, turns);
      if (isSteered) steerRow(snap, true);
      pack(out);
    }
  }
}
