// The search for whole levels of at most 4 bits, which has the most to gain and so tries the most grids. It
// rounds 16-bit integers, eight at a time, and plans and refits four grids at a time, one in each lane.
import { clamp, maxOfLanes, mulAdd, mulFraction, roundToPairs, splat, spreadSum, transpose4, zeros } from '../simd';
import { GroupLevels, inverseOf } from './levels';

/** Half a group's range as an integer, and the longest group whose sums then fit 32 bits. */
const HALF_RANGE: f32 = 2040;
const LONGEST: u32 = 4096;
const narrowed = memory.data(LONGEST * 2, 16);
const gains = memory.data(16, 16);
const shifts = memory.data(16, 16);
/** Four grids' sums of codes, of their squares, and of their products with the weights. */
const sums = memory.data(3 * 64, 16);
/** The best refit so far, in every lane: how much it explains, its step, and where its code 0 lies. */
const best = memory.data(3 * 16, 16);

/**
 * For each four grids: how far each lies from the bell curve's best clipping towards none, and the moves of its low
 * and high ends, which give the weights another chance to fall near levels. Found by a search on a real model: eight
 * grids for three or four bits, then eight for fewer.
 */
const OPENINGS = memory.data<f32>(
  [
    1, 0.56, 1, 1, 0, -0.04, -0.085, -0.033, 0, -0.16, -0.056, -0.113, 0.575, 0.54, 1, 1, -0.148, -0.095, -0.056,
    -0.108, -0.037, -0.092, -0.076, -0.023, 1, 0.29, 0.71, 0.71, 0, -0.028, -0.161, -0.103, 0, -0.175, -0.111, -0.157,
    0.74, 0.3, 0.82, 0.335, -0.215, -0.114, -0.084, -0.204, -0.057, -0.119, -0.231, -0.051,
  ],
  16,
);

export let narrowScale: f32 = 0;
export let narrowOffset: f32 = 0;

export function suitsNarrow(size: u32, levels: GroupLevels, lowest: f32, highest: f32): bool {
  const hasRange = highest - lowest > abs(lowest) * <f32>0.01 && highest - lowest > 1e-30;
  return hasRange && levels.highest - levels.lowest < 16 && size % 8 === 0 && size >= 16 && size <= LONGEST;
}

function totalsAt(at: usize): v128 {
  transpose4(at, 16, at, 16);
  return f32x4.convert_i32x4_s(
    i32x4.add(i32x4.add(v128.load(at), v128.load(at, 16)), i32x4.add(v128.load(at, 32), v128.load(at, 48))),
  );
}

/** Rounds against four grids with code 0 at `middle` and codes `step` apart, and keeps the best refit. */
function tryGrids(size: u32, half: i32, mean: v128, step: v128, middle: v128, hasOffset: bool): void {
  const gain = clamp(f32x4.div(splat(32768), step), -32767, 32767);
  const shift = clamp(f32x4.neg(middle), -16384, 16384);
  v128.store(gains, roundToPairs(gain, gain));
  v128.store(shifts, roundToPairs(shift, shift));
  const lowest = i16x8.splat(<i16>-half);
  const highest = i16x8.splat(<i16>(half - 1));
  for (let grid: usize = 0; grid < 4; grid++) {
    const ownGain = v128.load32_splat(gains + grid * 4);
    const ownShift = v128.load32_splat(shifts + grid * 4);
    let total = zeros();
    let squares = zeros();
    let products = zeros();
    for (let at = narrowed; at < narrowed + size * 2; at += 16) {
      const values = v128.load(at);
      const code = i16x8.min_s(i16x8.max_s(mulFraction(i16x8.add(values, ownShift), ownGain), lowest), highest);
      total = i16x8.add(total, code);
      squares = i32x4.add(squares, i32x4.dot_i16x8_s(code, code));
      products = i32x4.add(products, i32x4.dot_i16x8_s(code, values));
    }
    v128.store(sums + grid * 16, i32x4.extadd_pairwise_i16x8_s(total));
    v128.store(sums + grid * 16, squares, 64);
    v128.store(sums + grid * 16, products, 128);
  }
  const total = hasOffset ? totalsAt(sums) : zeros();
  const meanCode = f32x4.div(total, splat(<f32>size));
  const spread = f32x4.sub(totalsAt(sums + 64), f32x4.mul(total, meanCode));
  const covariance = f32x4.sub(totalsAt(sums + 128), f32x4.mul(total, mean));
  const refit = v128.and(f32x4.div(covariance, spread), f32x4.gt(spread, splat(0.4)));
  const explained = f32x4.mul(refit, covariance);
  const most = maxOfLanes(explained);
  const winner = (ctz(i32x4.bitmask(f32x4.eq(explained, most))) & 3) * 4;
  v128.store(gains, refit);
  v128.store(shifts, f32x4.sub(mean, f32x4.mul(refit, meanCode)));
  const isBetter = f32x4.gt(most, v128.load(best));
  v128.store(best, f32x4.pmax(most, v128.load(best)));
  v128.store(best, v128.bitselect(v128.load32_splat(gains + winner), v128.load(best, 16), isBetter), 16);
  v128.store(best, v128.bitselect(v128.load32_splat(shifts + winner), v128.load(best, 32), isBetter), 32);
}

/** Where four grids put their outermost level, on a side whose extreme is `extent` from the mean. */
function reaches(extent: f32, bell: f32, share: v128, luck: v128): v128 {
  const least = f32x4.pmin(splat(extent), splat(bell));
  return mulAdd(luck, splat(extent), mulAdd(f32x4.sub(splat(extent), least), share, least));
}

/** Sets `narrowScale` and `narrowOffset`. The first grid is the plain fit, so the result is no worse than that. */
export function fitNarrow(
  source: usize,
  size: u32,
  levels: GroupLevels,
  lowest: f32,
  highest: f32,
  deviation: f32,
  hasOffset: bool,
): void {
  const centre: f32 = hasOffset ? (lowest + highest) * 0.5 : 0;
  const unit = max(highest - centre, centre - lowest) / HALF_RANGE;
  const gain = splat(inverseOf(unit));
  let total = zeros();
  for (let at: usize = 0; at < size * 2; at += 16) {
    const first = f32x4.mul(f32x4.sub(v128.load(source + at * 2), splat(centre)), gain);
    const values = roundToPairs(first, f32x4.mul(f32x4.sub(v128.load(source + at * 2, 16), splat(centre)), gain));
    v128.store(narrowed + at, values);
    total = i32x4.add(total, i32x4.extadd_pairwise_i16x8_s(values));
  }
  const means = hasOffset ? f32x4.div(spreadSum(f32x4.convert_i32x4_s(total)), splat(<f32>size)) : zeros();
  const mean = f32x4.extract_lane(means, 0);
  const bell = (levels.reach * deviation) / unit;
  const steps = levels.highest - levels.lowest;
  const half = (<i32>steps + 1) >> 1;
  // The negative side has one level more, so a negative scale can give that level to the longer tail.
  const sign = splat(levels.mayNegateScale && highest > -lowest ? -1 : 1);

  v128.store(best, splat(-1));
  for (let batch = 0, at = OPENINGS + (steps > 3 ? 0 : 96); batch < 2; batch++, at += 48) {
    const share = v128.load(at);
    const lowLuck = v128.load(at, 16);
    const highLuck = v128.load(at, 32);
    const below = reaches(HALF_RANGE + mean, bell, share, lowLuck);
    if (hasOffset) {
      const step = f32x4.div(f32x4.add(below, reaches(HALF_RANGE - mean, bell, share, highLuck)), splat(steps));
      tryGrids(size, half, means, step, mulAdd(step, splat(<f32>half), f32x4.sub(means, below)), true);
    } else {
      const step = f32x4.div(f32x4.mul(below, sign), splat(levels.highest + 0.6));
      tryGrids(
        size,
        half,
        means,
        batch === 0 ? f32x4.replace_lane(step, 0, HALF_RANGE / levels.highest) : step,
        zeros(),
        false,
      );
    }
  }
  narrowScale = load<f32>(best, 16) * unit;
  narrowOffset = hasOffset ? centre + load<f32>(best, 32) * unit - narrowScale * <f32>half : 0;
}
