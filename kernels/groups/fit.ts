// Chooses each group's scale and offset: the plain fit to its extremes, then clippings, then least squares.
import { maxOfLanes, mulAdd, splat, sumOfLanes, zeros } from '../simd';
import { asStored, GroupLevels, inverseOf, nearestFloat } from './levels';
import { fitNarrow, narrowOffset, narrowScale, suitsNarrow } from './narrow';

/** The best pair that has been tried, and the most promising refit of any. */
let bestError: f64 = 0;
let bestScale: f32 = 0;
let bestOffset: f32 = 0;
let refitError: f64 = 0;
let refitScale: f32 = 0;
let refitOffset: f32 = 0;

let lowest: f32 = 0;
let highest: f32 = 0;
let mean: f32 = 0;
let deviation: f32 = 0;

/** All lanes, or the first few when a group ends within this vector. */
function liveLanes(bytesLeft: usize): v128 {
  return i32x4.lt_s(i32x4(0, 4, 8, 12), i32x4.splat(<i32>bytesLeft));
}

function measure(source: usize, size: u32, hasOffset: bool): void {
  const first = v128.load32_splat(source);
  let low = first;
  let high = first;
  let total = zeros();
  let squares = zeros();
  const end = source + size * 4;
  let at = source;
  // Pairs of vectors halve the chains that each step waits on.
  for (; at + 32 <= end; at += 32) {
    const left = v128.load(at);
    const right = v128.load(at, 16);
    low = f32x4.pmin(low, f32x4.pmin(left, right));
    high = f32x4.pmax(high, f32x4.pmax(left, right));
    total = f32x4.add(total, f32x4.add(left, right));
    squares = f32x4.add(squares, mulAdd(left, left, f32x4.mul(right, right)));
  }
  for (; at < end; at += 16) {
    const value = v128.bitselect(v128.load(at), first, liveLanes(end - at));
    low = f32x4.pmin(low, value);
    high = f32x4.pmax(high, value);
    total = f32x4.add(total, value);
    squares = mulAdd(value, value, squares);
  }
  const count = <f64>((size + 3) & ~3);
  lowest = -f32x4.extract_lane(maxOfLanes(f32x4.neg(low)), 0);
  highest = f32x4.extract_lane(maxOfLanes(high), 0);
  mean = hasOffset ? <f32>(sumOfLanes(total) / count) : 0;
  deviation = <f32>sqrt(max(0, sumOfLanes(squares) / count - <f64>mean * <f64>mean));
}

/** Rounds the group once. The sums of its levels q and residuals r give its error and its refit. */
function attempt(
  source: usize,
  size: u32,
  levels: GroupLevels,
  scale: f32,
  offset: f32,
  isFloat: bool,
  hasOffset: bool,
): void {
  scale = asStored(scale, levels.storage);
  offset = asStored(offset, levels.storage);
  if (inverseOf(scale) === 0) return;
  const gain = splat(inverseOf(scale));
  const shift = splat(offset);
  const low = splat(levels.lowest);
  const high = splat(levels.highest);
  const smallestNormal = splat(levels.smallestNormal);
  const droppedBits = i32x4.splat((23 - levels.mantissaBits) << 23);
  let q = zeros();
  let qq = zeros();
  let r = zeros();
  let rq = zeros();
  let rr = zeros();
  const end = source + size * 4;
  for (let at = source; at < end; at += 16) {
    let exact = f32x4.mul(hasOffset ? f32x4.sub(v128.load(at), shift) : v128.load(at), gain);
    if (at + 16 > end) exact = v128.and(exact, liveLanes(end - at));
    const inRange = f32x4.pmin(f32x4.pmax(exact, low), high);
    const level = isFloat ? nearestFloat(inRange, smallestNormal, droppedBits) : f32x4.nearest(inRange);
    const residual = f32x4.sub(exact, level);
    qq = mulAdd(level, level, qq);
    rq = mulAdd(residual, level, rq);
    rr = mulAdd(residual, residual, rr);
    if (hasOffset) {
      q = f32x4.add(q, level);
      r = f32x4.add(r, residual);
    }
  }
  const squaredScale = <f64>scale * <f64>scale;
  const residualSquares = sumOfLanes(rr);
  if (residualSquares * squaredScale < bestError) {
    bestError = residualSquares * squaredScale;
    bestScale = scale;
    bestOffset = offset;
  }
  const meanLevel = hasOffset ? sumOfLanes(q) / <f64>size : 0;
  const totalResidual = hasOffset ? sumOfLanes(r) : 0;
  const covariance = sumOfLanes(rq) - totalResidual * meanLevel;
  const spread = sumOfLanes(qq) - meanLevel * meanLevel * <f64>size;
  const slope = spread > 0.4 ? covariance / spread : 0;
  const meanResidual = totalResidual / <f64>size;
  const error = (residualSquares - slope * covariance - totalResidual * meanResidual) * squaredScale;
  if (error < refitError) {
    refitError = error;
    refitScale = <f32>(<f64>scale * (1 + slope));
    refitOffset = <f32>(<f64>offset + <f64>scale * (meanResidual - slope * meanLevel));
  }
}

/** How far from the mean opening `share` (0 to 1) puts the outermost level, on a side whose extreme is `extent` away. */
function clipped(extent: f32, levels: GroupLevels, share: f32, luck: f32): f32 {
  const bell = min(extent, levels.reach * deviation);
  // Shifting by part of a step gives the weights another chance to fall near levels.
  const step = (extent * 2) / (levels.highest - levels.lowest);
  return max(
    bell * 0.5,
    bell + (extent - bell) * share - step * (luck - floor(luck) - 0.4) * min<f32>(1, levels.highest / 15),
  );
}

function fitGroup(source: usize, size: u32, levels: GroupLevels, isFloat: bool, hasOffset: bool): void {
  measure(source, size, hasOffset);
  const peak = max(highest, -lowest);
  const plainScale = (hasOffset ? highest - lowest : peak) / levels.highest;
  const plainOffset: f32 = hasOffset ? lowest : 0;
  bestError = Infinity;
  refitError = Infinity;
  bestScale = asStored(plainScale, levels.storage);
  bestOffset = asStored(plainOffset, levels.storage);
  let openings = levels.openings;
  if (openings === 0) return;
  if (!isFloat && suitsNarrow(size, levels, lowest, highest)) {
    fitNarrow(source, size, levels, lowest, highest, deviation, hasOffset);
    if (levels.storage === 0) {
      bestScale = narrowScale;
      bestOffset = narrowOffset;
      return;
    }
    // Rounding the scale may spoil the result, so it still has to beat the plain fit.
    attempt(source, size, levels, narrowScale, narrowOffset, isFloat, hasOffset);
    openings = 0;
  }
  for (let turn = 0; turn <= openings + levels.polishes; turn++) {
    const share = <f32>(turn - 1) / <f32>openings;
    let scale = plainScale;
    let offset = plainOffset;
    if (turn > openings) {
      if (!(refitError < bestError)) break;
      scale = refitScale;
      offset = refitOffset;
    } else if (turn > 0 && isFloat) {
      scale *= <f32>0.88 + share * share * <f32>0.7 + share * <f32>0.2;
    } else if (turn > 0 && hasOffset) {
      const below = clipped(mean - lowest, levels, share, <f32>turn * 0.7548777);
      scale = (below + clipped(highest - mean, levels, share, <f32>turn * 0.5698403)) / levels.highest;
      offset = mean - below;
    } else if (turn > 0) {
      // The negative side has one level more, so a negative scale can give that level to the longer tail.
      const sign: f32 = levels.mayNegateScale && highest > -lowest ? -1 : 1;
      scale = (sign * clipped(peak, levels, share, <f32>turn * 0.618034)) / (levels.highest + <f32>0.6);
    }
    attempt(source, size, levels, scale, offset, isFloat, hasOffset);
  }
  // A refit that needs no rounding, and is well above the noise of f32 sums, can be trusted untried.
  if (levels.storage === 0 && levels.highest < 4096 && refitError < bestError && refitScale * bestScale > 0) {
    bestScale = refitScale;
    bestOffset = refitOffset;
  }
}

export function fitGroups(
  source: usize,
  groups: u32,
  size: u32,
  description: usize,
  scales: usize,
  offsets: usize,
): void {
  const levels = changetype<GroupLevels>(description);
  for (let group: u32 = 0; group < groups; group++, source += size * 4) {
    if (levels.smallestNormal > 0) {
      if (levels.hasOffset) fitGroup(source, size, levels, true, true);
      else fitGroup(source, size, levels, true, false);
    } else if (levels.hasOffset) fitGroup(source, size, levels, false, true);
    else fitGroup(source, size, levels, false, false);
    store<f32>(scales + group * 4, bestScale);
    store<f32>(offsets + group * 4, bestOffset);
  }
}
