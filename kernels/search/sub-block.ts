// The search's view of a sub-block: the same columns of four rows, one row to a lane, so that no step
// needs a sum across lanes. Values and weights are 16-bit integers, two columns to a lane, which lets
// one instruction multiply and add eight of them.
import { extreme, maxOfLanes, mulFraction, reciprocal, roundToPairs, splat, transpose4, zeros } from '../simd';

/** The integer that the end of a sub-block's range is scaled to: the most that keeps sums inside 32 bits. */
export const FULL_SCALE: f32 = 2040;

/** How a type places its levels: around zero (evenly or as in uneven.ts), from an offset at or below zero, or from any. */
export enum Levels {
  Symmetric,
  Uneven,
  FromBelowZero,
  FromAnywhere,
}

export function isCentred(levels: Levels): bool {
  return levels <= Levels.Uneven;
}

/** The scaled values, then the weights, of a pair of columns. */
export const PAIR_BYTES: usize = 32;

@unmanaged
export class SubBlock {
  /** A weight is `centre + unit * scaled value`. */
  centre: v128;
  unit: v128;
  /** Importance of one unit of integer weight. */
  weightUnit: v128;
  /** Sum of the integer weights. */
  totalWeight: v128;
  /** Weighted mean of the scaled values; zero for symmetric levels. */
  mean: v128;

  /** The pairs of columns follow the fields. */
  get pairs(): usize {
    return changetype<usize>(this) + offsetof<SubBlock>();
  }
}

const SUB_BLOCK_BYTES: i32 = 80 + 16 * 32;
const subBlocks = memory.data(16 * SUB_BLOCK_BYTES, 16);
const columns = memory.data(32 * 16, 16);
const columnWeights = memory.data(32 * 2, 16);

export function subBlockAt(index: i32): SubBlock {
  return changetype<SubBlock>(subBlocks + index * SUB_BLOCK_BYTES);
}

/** Fills `columnWeights` with importances scaled so that their largest is `heaviest`, and returns that largest. */
function normalizeImportance(importance: usize, size: i32, heaviest: f32): v128 {
  let largest = zeros();
  for (let at = 0; at < size * 4; at += 16) largest = f32x4.pmax(largest, v128.load(importance + at));
  largest = maxOfLanes(largest);
  const toWeight = f32x4.mul(reciprocal(largest), splat(heaviest));
  for (let at = 0; at < size * 4; at += 32) {
    const low = f32x4.mul(v128.load(importance + at), toWeight);
    const high = f32x4.mul(v128.load(importance + at, 16), toWeight);
    const even = f32x4.shuffle(low, high, 0, 2, 4, 6);
    v128.store(columnWeights + at / 2, roundToPairs(even, f32x4.shuffle(low, high, 1, 3, 5, 7)));
  }
  return largest;
}

function measureRange(sub: SubBlock, size: i32, levels: Levels): void {
  let low = v128.load(columns);
  let high = low;
  // Two chains, so that one comparison need not wait for the last.
  let oddLow = v128.load(columns, 16);
  let oddHigh = oddLow;
  for (let at = 32; at < size * 16; at += 32) {
    const even = v128.load(columns + at);
    const odd = v128.load(columns + at, 16);
    low = f32x4.pmin(low, even);
    high = f32x4.pmax(high, even);
    oddLow = f32x4.pmin(oddLow, odd);
    oddHigh = f32x4.pmax(oddHigh, odd);
  }
  low = f32x4.pmin(low, oddLow);
  high = f32x4.pmax(high, oddHigh);
  if (isCentred(levels)) {
    // The negative side has one level more, so the value furthest from zero goes there.
    sub.centre = zeros();
    sub.unit = f32x4.mul(extreme(low, high), splat(-1 / FULL_SCALE));
    return;
  }
  if (levels === Levels.FromBelowZero) low = f32x4.pmin(low, zeros());
  sub.centre = f32x4.mul(f32x4.add(low, high), splat(0.5));
  // A constant sub-block has no range, so its own size stands in for one.
  const range = f32x4.pmax(f32x4.sub(high, low), f32x4.mul(f32x4.abs(low), splat(1e-3)));
  sub.unit = f32x4.mul(range, splat(0.5 / FULL_SCALE));
}

/**
 * Without importances, the share of a weight's say that follows its size. Equal says give the least squared
 * error, but they clip the large weights that a model leans on, and in the coarser types that raises KL.
 */
function magnitudeShare(bits: i32, levels: Levels): f32 {
  return bits === 2 || levels === Levels.Uneven || (levels === Levels.Symmetric && bits <= 5) ? 0.9 : 0;
}

/** Loads `size` columns of four rows for a search over `bits`-bit codes. `importance` may be 0. */
export function loadSubBlock(
  sub: SubBlock,
  source: usize,
  stride: usize,
  importance: usize,
  size: i32,
  bits: i32,
  levels: Levels,
): void {
  for (let at = 0; at < size * 4; at += 16) transpose4(source + at, stride, columns + at * 4, 16);
  measureRange(sub, size, levels);
  // A weight times a code must fit 16 bits.
  const heaviest = <f32>(<i32>32767 >> (bits - 1));
  sub.weightUnit = importance ? normalizeImportance(importance, size, heaviest) : splat(1);
  const share = magnitudeShare(bits, levels);
  const flat = i16x8.splat(<i16>(heaviest * (1 - share)));
  const slope = i16x8.splat(<i16>(heaviest * share));

  const one = i16x8.splat(1);
  const centre = sub.centre;
  const toScaled = reciprocal(sub.unit);
  let totalWeight = zeros();
  let weightedSum = zeros();
  for (let pair = 0; pair < size / 2; pair++) {
    let even = v128.load(columns + pair * 32);
    let odd = v128.load(columns + pair * 32, 16);
    if (!isCentred(levels)) {
      even = f32x4.sub(even, centre);
      odd = f32x4.sub(odd, centre);
    }
    const scaled = roundToPairs(f32x4.mul(even, toScaled), f32x4.mul(odd, toScaled));
    let weight = one;
    if (importance) weight = i16x8.max_s(v128.load32_splat(columnWeights + pair * 4), one);
    else if (share > 0) weight = i16x8.add(flat, mulFraction(i16x8.shl(i16x8.abs(scaled), 4), slope));
    const out = sub.pairs + pair * PAIR_BYTES;
    v128.store(out, scaled);
    v128.store(out, weight, 16);
    if (!isCentred(levels)) {
      totalWeight = i32x4.add(totalWeight, i32x4.dot_i16x8_s(weight, one));
      weightedSum = i32x4.add(weightedSum, i32x4.dot_i16x8_s(weight, scaled));
    }
  }
  sub.totalWeight = f32x4.convert_i32x4_s(totalWeight);
  sub.mean = isCentred(levels) ? zeros() : f32x4.div(f32x4.convert_i32x4_s(weightedSum), sub.totalWeight);
}
