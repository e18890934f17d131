// The grid in use, and the search for its point nearest to a group of weights. Points are tried 16 at a
// time: a byte shuffle looks up the cost of one nibble of each, so no table of neighbours has to be built.
import { lookUp, mulAdd, ROUNDER, splat, spreadSum, square, zeros } from '../simd';

const MOST_POINTS: i32 = 2048;
/** For every 16 points, a vector for each of their four nibbles. */
const nibbles = memory.data(MOST_POINTS * 4, 16);
const coordinates = memory.data(MOST_POINTS * 32, 16);
/** A code's point, if it has one. Entries left by another grid fail the check against `points`. */
const pointOfCode = memory.data(65536 * 2, 16);
const totals = memory.data(MOST_POINTS, 16);
/** For each value of the last nibble: the first batch of 64 points that reaches it, and the last that is within it. */
const firstBatches = memory.data(16);
const lastBatches = memory.data(16);
const costs = memory.data(8 * 16, 16);

let points: usize = 0;
let pointCount: i32 = 0;
/** A bit for each value that the last nibble takes. */
let lastNibbles: i32 = 0;
let levels: usize = 0;
/** Weights in a group: 8 with three levels each, or 4 with eight. */
export let groupSize: i32 = 0;
export let topLevel: f32 = 0;

export function useGrid(codes: usize, count: i32, size: i32, levelValues: usize): void {
  if (codes === points) return;
  points = codes;
  pointCount = count;
  groupSize = size;
  levels = levelValues;
  topLevel = load<f32>(levels + (size === 8 ? 8 : 28));
  const bits = 16 / size;
  lastNibbles = 0;
  memory.fill(firstBatches, 255, 16);
  for (let point = 0; point < count; point++) {
    const code = <i32>load<u16>(codes + point * 2);
    lastNibbles |= 1 << (code >> 12);
    for (let value = 0; value < 16; value++) {
      if (value <= code >> 12) store<u8>(firstBatches + value, min(<i32>load<u8>(firstBatches + value), point >> 6));
      if (value >= code >> 12) store<u8>(lastBatches + value, point >> 6);
    }
    store<u16>(pointOfCode + code * 2, point);
    for (let at = 0; at < 4; at++)
      store<u8>(nibbles + (point >> 4) * 64 + at * 16 + (point & 15), (code >> (at * 4)) & 15);
    for (let at = 0; at < size; at++) {
      store<f32>(coordinatesOf(point) + at * 4, load<f32>(levels + ((code >> (at * bits)) & ((1 << bits) - 1)) * 4));
    }
  }
}

/** The address of a point's levels, as floats. */
export function coordinatesOf(point: i32): usize {
  return coordinates + point * groupSize * 4;
}

function levelAt(index: i32): v128 {
  return v128.load32_splat(levels + index * 4);
}

/** For four of a group's 8 weights: the two bits of each one's nearest level, as masks in the halves of its lane. */
function levelBits(target: v128): v128 {
  const doubled = f32x4.add(target, target);
  const isTop = f32x4.gt(doubled, f32x4.add(levelAt(1), levelAt(2)));
  const isMiddle = v128.andnot(f32x4.gt(doubled, f32x4.add(levelAt(0), levelAt(1))), isTop);
  return i16x8.shuffle(isMiddle, isTop, 0, 9, 2, 11, 4, 13, 6, 15);
}

/** The code that rounding each weight on its own would give. The eight-level grids lie on odd numbers. */
function freeCode(low: v128, high: v128): i32 {
  if (groupSize === 8) return i8x16.bitmask(i8x16.narrow_i16x8_s(levelBits(low), levelBits(high)));
  const level = f32x4.pmin(splat(7), f32x4.pmax(zeros(), mulAdd(low, splat(0.5), splat(-0.5))));
  const bits = f32x4.add(level, splat(ROUNDER));
  const bytes = i32x4.extract_lane(i8x16.shuffle(bits, bits, 0, 8, 4, 12, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0), 0);
  return (bytes | (bytes >> 12)) & 0xffff;
}

/** Stores what each level costs four weights beyond their nearest one, and returns that excess for `known`. */
function priceLevels(target: v128, weight: v128, count: i32, out: usize, known: v128): v128 {
  let least = splat(Infinity);
  for (let level = 0; level < count; level++) least = f32x4.pmin(least, square(f32x4.sub(target, levelAt(level))));
  for (let level = 0; level < count; level++) {
    v128.store(out + level * 16, f32x4.mul(weight, f32x4.sub(square(f32x4.sub(target, levelAt(level))), least)));
  }
  return f32x4.mul(weight, f32x4.sub(square(f32x4.sub(target, known)), least));
}

function wholeCosts(at: usize, gain: v128): v128 {
  return i32x4.sub(f32x4.add(f32x4.pmin(splat(255), f32x4.mul(v128.load(at), gain)), splat(ROUNDER)), splat(ROUNDER));
}

/** Four vectors of costs as bytes: level by level, four weights each. */
function byteCosts(at: usize, gain: v128): v128 {
  const low = i16x8.narrow_i32x4_s(wholeCosts(at, gain), wholeCosts(at + 16, gain));
  return i8x16.narrow_i16x8_u(low, i16x8.narrow_i32x4_s(wholeCosts(at + 32, gain), wholeCosts(at + 48, gain)));
}

/** The cost of each value that a point's nibble can have. */
function nibbleCosts(first: v128, second: v128, nibble: i32): v128 {
  if (groupSize === 8) {
    const half = nibble < 2 ? first : second;
    const pair = i8x16.splat(<i8>((nibble & 1) * 2));
    const even = i8x16.add(i8x16(0, 4, 8, 12, 0, 4, 8, 12, 0, 4, 8, 12, 0, 4, 8, 12), pair);
    const odd = i8x16.add(i8x16(1, 1, 1, 1, 5, 5, 5, 5, 9, 9, 9, 9, 13, 13, 13, 13), pair);
    return i8x16.add_sat_u(lookUp(half, even), lookUp(half, odd));
  }
  const places = i8x16.add(i8x16(0, 4, 8, 12, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0), i8x16.splat(<i8>nibble));
  return i32x4.shuffle(lookUp(first, places), lookUp(second, places), 0, 4, 1, 5);
}

function sixteenTotals(at: usize, a: v128, b: v128, c: v128, d: v128, out: usize): v128 {
  const low = i8x16.add_sat_u(lookUp(a, v128.load(at)), lookUp(b, v128.load(at, 16)));
  const total = i8x16.add_sat_u(low, i8x16.add_sat_u(lookUp(c, v128.load(at, 32)), lookUp(d, v128.load(at, 48))));
  v128.store(out, total);
  return total;
}

function leastByte(bytes: v128): v128 {
  let least = i8x16.min_u(bytes, i32x4.shuffle(bytes, bytes, 2, 3, 0, 1));
  least = i8x16.min_u(least, i32x4.shuffle(least, least, 1, 0, 3, 2));
  least = i8x16.min_u(least, i32x4.shr_u(least, 16));
  return lookUp(i8x16.min_u(least, i32x4.shr_u(least, 8)), zeros());
}

function matchesAt(at: usize, wanted: v128): u64 {
  return <u64>i8x16.bitmask(i8x16.eq(v128.load(at), wanted));
}

/** The cheapest point by the costs in `costs`, which `gain` turns into bytes. */
function scan(gain: v128): i32 {
  const first = byteCosts(costs, gain);
  const second = byteCosts(costs + 64, gain);
  const a = nibbleCosts(first, second, 0);
  const b = nibbleCosts(first, second, 1);
  const c = nibbleCosts(first, second, 2);
  const d = nibbleCosts(first, second, 3);
  let least = i8x16.splat(-1);
  // Points lie in the order of their last nibble, and one that this alone prices out cannot win.
  const affordable = i8x16.bitmask(i8x16.ne(d, least)) & lastNibbles;
  const live = affordable ? affordable : lastNibbles;
  const from = <usize>load<u8>(firstBatches + ctz(live));
  const end = totals + 64 * (<usize>load<u8>(lastBatches + 31 - clz(live)) + 1);
  let batch = i8x16.splat(<i8>from);
  let leastBatch = batch;
  for (let at = nibbles + 256 * from, out = totals + 64 * from; out < end; at += 256, out += 64) {
    const low = i8x16.min_u(sixteenTotals(at, a, b, c, d, out), sixteenTotals(at + 64, a, b, c, d, out + 16));
    const high = i8x16.min_u(
      sixteenTotals(at + 128, a, b, c, d, out + 32),
      sixteenTotals(at + 192, a, b, c, d, out + 48),
    );
    const next = i8x16.min_u(least, i8x16.min_u(low, high));
    leastBatch = i8x16.max_u(leastBatch, v128.andnot(batch, i8x16.eq(next, least)));
    least = next;
    batch = i8x16.add(batch, i8x16.splat(1));
  }
  const wanted = leastByte(least);
  const start = 64 * i8x16.extract_lane_u(leastByte(v128.or(leastBatch, i8x16.ne(least, wanted))), 0);
  const at = totals + start;
  const matches = matchesAt(at, wanted) | (matchesAt(at + 16, wanted) << 16) | (matchesAt(at + 32, wanted) << 32);
  return start + <i32>ctz(matches | (matchesAt(at + 48, wanted) << 48));
}

/**
 * The point nearest to `values * gain - shift` under `weights`. The cost of `known`, any point, sets the
 * bytes' range: the closer it is, the finer they tell its rivals apart.
 */
export function nearestPoint(values: usize, weights: usize, gain: v128, shift: v128, known: i32): i32 {
  const low = f32x4.sub(f32x4.mul(v128.load(values), gain), shift);
  const high = f32x4.sub(f32x4.mul(v128.load(values, 16), gain), shift);
  const code = freeCode(low, high);
  const direct = <i32>load<u16>(pointOfCode + code * 2) & (pointCount - 1);
  if (<i32>load<u16>(points + direct * 2) === code) return direct;

  const place = coordinatesOf(known);
  let excess = zeros();
  if (groupSize === 8) {
    excess = priceLevels(low, v128.load(weights), 3, costs, v128.load(place));
    excess = f32x4.add(excess, priceLevels(high, v128.load(weights, 16), 3, costs + 64, v128.load(place, 16)));
  } else excess = priceLevels(low, v128.load(weights), 8, costs, v128.load(place));
  return scan(f32x4.div(splat(250), f32x4.add(spreadSum(excess), splat(1e-30))));
}
