// QuIP#'s E8P12 codebook. An index is a row of magnitudes in its high byte and signs in its low one, and the parity of
// that byte moves every coordinate by a quarter.
import { mulAdd, splat, square, zeros } from '../simd';

/** The last 29 rows. A set bit is a 3/2, and the others are 1/2. */
const EXTRA_ROWS = memory.data<u8>([
  0xf1, 0xf2, 0xf4, 0xf8, 0x37, 0x57, 0x67, 0x97, 0xa7, 0xc7, 0x3b, 0x5b, 0x6b, 0x9b, 0xab, 0xcb, 0x3d, 0x5d, 0x6d,
  0x9d, 0xad, 0xce, 0x3e, 0x5e, 0x6e, 0x9e, 0xae, 0xec, 0x73,
]);
const EXTRA_COUNT = 29;

/** By high byte: the magnitudes, the last one negative if their sum is odd. */
const magnitudes = memory.data(256 * 32, 16);
/** By low byte: sign bits, then the quarter in four lanes. */
const signsAndShifts = memory.data(256 * 48, 16);
/** By shape, which has two bits for each coordinate's whole part. */
const rowOfShape = memory.data(65536);
/** A vector for each coordinate, with the two shifts in its first lanes. */
const sizes = memory.data(8 * 16, 16);
const sorted = memory.data(8 * 16, 16);
const scores = memory.data(8 * 16, 16);

function bitOfCoordinate(coordinate: i32): i32 {
  return (coordinate >> 1) + (coordinate & 1) * 4;
}

function addRow(row: i32, shape: i32): void {
  let wholes = 0;
  for (let at = 0; at < 8; at++) {
    const whole = (shape >> (2 * at)) & 3;
    wholes += whole;
    store<f32>(magnitudes + row * 32 + at * 4, (<f32>whole + 0.5) * (at === 7 && wholes & 1 ? -1 : 1));
  }
  store<u8>(rowOfShape + shape, row);
}

function shapeOfMask(mask: i32): i32 {
  let shape = 0;
  for (let at = 0; at < 8; at++) shape |= ((mask >> at) & 1) << (2 * at);
  return shape;
}

export function prepareE8p(): void {
  if (load<f32>(magnitudes) !== 0) return;
  let row = 0;
  for (let number = 0; number < 6561; number++) {
    let shape = 0;
    let excess = 0;
    for (let at = 7, rest = number; at >= 0; at--, rest /= 3) {
      shape |= (rest % 3) << (2 * at);
      excess += (rest % 3) * ((rest % 3) + 1);
    }
    if (excess <= 8) addRow(row++, shape);
  }
  for (let extra = 0; extra < EXTRA_COUNT; extra++) addRow(row++, shapeOfMask(load<u8>(EXTRA_ROWS + extra)));
  for (let byte = 0; byte < 256; byte++) {
    const parity = popcnt(byte) & 1;
    for (let at = 0; at < 8; at++)
      store<i32>(signsAndShifts + byte * 48 + at * 4, ((byte >> bitOfCoordinate(at)) ^ (at === 0 ? parity : 0)) << 31);
    v128.store(signsAndShifts + byte * 48, splat(parity ? -0.25 : 0.25), 32);
  }
}

/** Four of a codeword's coordinates: `half` is 0 or 16 bytes. */
export function codewordHalf(index: u32, half: usize): v128 {
  const signs = signsAndShifts + (index & 255) * 48;
  return f32x4.add(
    v128.xor(v128.load(magnitudes + (index >> 8) * 32 + half), v128.load(signs + half)),
    v128.load(signs, 32),
  );
}

function order(first: usize, second: usize): void {
  const a = v128.load(sorted + first * 16);
  const b = v128.load(sorted + second * 16);
  v128.store(sorted + first * 16, i32x4.max_s(a, b));
  v128.store(sorted + second * 16, i32x4.min_s(a, b));
}

function orderTwice(first: usize, second: usize, gap: usize): void {
  order(first, second);
  order(first + gap, second + gap);
}

/** A sorting network of 19 exchanges, largest first. */
function sortSizes(): void {
  orderTwice(0, 2, 1);
  orderTwice(4, 6, 1);
  orderTwice(0, 4, 1);
  orderTwice(2, 6, 1);
  orderTwice(0, 1, 2);
  orderTwice(4, 5, 2);
  orderTwice(2, 4, 1);
  orderTwice(1, 4, 2);
  orderTwice(1, 2, 2);
  order(5, 6);
}

/** Each size carries its coordinate in its last three bits. */
function coordinateAt(rank: i32, lane: i32): i32 {
  return load<i32>(sorted + rank * 16 + lane * 4) & 7;
}

/** Scores zero to five 3/2s, then one 5/2, then that and one 3/2. A shape of the wrong parity flips the smallest. */
function scoreShapes(base: v128, isOdd: v128): void {
  const flip = f32x4.add(v128.load(sorted, 112), v128.load(sorted, 112));
  const even = f32x4.add(base, v128.and(flip, isOdd));
  const odd = f32x4.add(base, v128.andnot(flip, isOdd));
  let gain = zeros();
  for (let count = 0; count < 6; count++) {
    v128.store(scores + count * 16, f32x4.add(count & 1 ? odd : even, gain));
    gain = mulAdd(f32x4.sub(splat(1), v128.load(sorted + count * 16)), splat(2), gain);
  }
  const tall = mulAdd(v128.load(sorted), splat(-4), splat(6));
  v128.store(scores, f32x4.add(even, tall), 96);
  v128.store(scores, f32x4.add(odd, mulAdd(f32x4.sub(splat(1), v128.load(sorted, 16)), splat(2), tall)), 112);
}

/** The index of the codeword nearest to eight values, found by sorting their sizes under both shifts at once. */
export function nearestCodeword(values: usize): u32 {
  let base = zeros();
  let negatives = zeros();
  for (let at = 0; at < 8; at++) {
    const moved = f32x4.add(v128.load32_splat(values + at * 4), f32x4(-0.25, 0.25, 0, 0));
    const size = f32x4.abs(moved);
    negatives = v128.or(negatives, i32x4.shl(i32x4.shr_u(moved, 31), at));
    base = f32x4.add(base, square(f32x4.sub(size, splat(0.5))));
    v128.store(sizes + at * 16, size);
    v128.store(sorted + at * 16, v128.or(v128.and(size, i32x4.splat(-8)), i32x4.splat(at)));
  }
  sortSizes();
  scoreShapes(base, i32x4.shr_s(i32x4.shl(i8x16.popcnt(negatives), 31), 31));

  let least = v128.load(scores);
  let kinds = zeros();
  for (let kind = 1; kind < 8; kind += kind === 4 ? 2 : 1) {
    kinds = v128.bitselect(i32x4.splat(kind), kinds, f32x4.lt(v128.load(scores + kind * 16), least));
    least = f32x4.pmin(least, v128.load(scores + kind * 16));
  }
  let lane = <i32>(f32x4.extract_lane(least, 1) < f32x4.extract_lane(least, 0));
  let best = lane ? f32x4.extract_lane(least, 1) : f32x4.extract_lane(least, 0);
  const kind = lane ? i32x4.extract_lane(kinds, 1) : i32x4.extract_lane(kinds, 0);
  let shape = kind > 5 ? 1 << (2 * coordinateAt(0, lane)) : 0;
  for (let rank = 0; rank < (kind > 5 ? kind - 5 : kind); rank++) shape += 1 << (2 * coordinateAt(rank, lane));
  let smallest = coordinateAt(7, lane);

  for (let side = 0; side < 2; side++) {
    // Five 3/2s on the largest sizes are a bound that few vectors pass.
    if (!(load<f32>(scores + side * 4, 80) < best)) continue;
    const isOdd = popcnt(side ? i32x4.extract_lane(negatives, 1) : i32x4.extract_lane(negatives, 0)) & 1;
    for (let extra = 0; extra < EXTRA_COUNT; extra++) {
      const mask = <i32>load<u8>(EXTRA_ROWS + extra);
      let score = (side ? f32x4.extract_lane(base, 1) : f32x4.extract_lane(base, 0)) + 10;
      for (let left = mask; left; left &= left - 1) score -= load<f32>(sizes + ctz(left) * 16 + side * 4) * 2;
      if (!(score < best)) continue;
      let rank = 7;
      while (mask & (1 << coordinateAt(rank, side))) rank--;
      if (!isOdd) score += load<f32>(sorted + rank * 16 + side * 4) * 2;
      if (!(score < best)) continue;
      best = score;
      lane = side;
      shape = shapeOfMask(mask);
      smallest = coordinateAt(rank, side);
    }
  }

  const isOddRow = popcnt(shape & 0x5555) & 1;
  let signs = lane ? i32x4.extract_lane(negatives, 1) : i32x4.extract_lane(negatives, 0);
  signs ^= (((popcnt(signs) & 1) ^ isOddRow) << smallest) ^ lane ^ (isOddRow << 7);
  let byte = 0;
  for (let at = 0; at < 8; at++) byte |= ((signs >> at) & 1) << bitOfCoordinate(at);
  return ((<u32>load<u8>(rowOfShape + shape)) << 8) | byte;
}
