// A trial rounds a sub-block once and keeps the least-squares sums of those codes. The weighted error
// of any step and offset then follows without another pass over the weights:
//   error = spread * (step - bestStep)^2 + totalWeight * (step * meanCode + offset - mean)^2 - explained
// up to a constant. Steps are in scaled values (see sub-block.ts) and codes are centred on zero.
import { clamp, mulFraction, roundToPairs, splat, zeros } from '../simd';
import { FULL_SCALE, isCentred, Levels, PAIR_BYTES, SubBlock } from './sub-block';
import { nearestUneven, unevenLevels } from './uneven';

@unmanaged
export class Trial {
  bestStep: v128;
  spread: v128;
  meanCode: v128;
  explained: v128;
}

export const TRIAL_BYTES: i32 = 64;
const spare = memory.data(TRIAL_BYTES, 16);

/** Copies the lanes of `mask`. */
export function keepTrial(kept: Trial, trial: Trial, mask: v128): void {
  kept.bestStep = v128.bitselect(trial.bestStep, kept.bestStep, mask);
  kept.spread = v128.bitselect(trial.spread, kept.spread, mask);
  kept.meanCode = v128.bitselect(trial.meanCode, kept.meanCode, mask);
  kept.explained = v128.bitselect(trial.explained, kept.explained, mask);
}

/** Tries code = round((scaled value + shift) * gain / 2^15). `gain` and `shift` are 16-bit pairs. */
export function runTrial(
  trial: Trial,
  sub: SubBlock,
  gain: v128,
  shift: v128,
  size: i32,
  bits: i32,
  levels: Levels,
): void {
  const lowest = i16x8.splat(<i16>-((<i32>1) << (bits - 1)));
  const highest = i16x8.splat(<i16>(((<i32>1) << (bits - 1)) - 1));
  let sumCode = zeros();
  let sumCodeCode = zeros();
  let sumCodeValue = zeros();
  const end = sub.pairs + (size / 2) * PAIR_BYTES;
  for (let pair = sub.pairs; pair < end; pair += PAIR_BYTES) {
    const value = v128.load(pair);
    const weight = v128.load(pair, 16);
    const shifted = isCentred(levels) ? value : i16x8.add(value, shift);
    let code = i16x8.min_s(i16x8.max_s(mulFraction(shifted, gain), lowest), highest);
    if (levels === Levels.Uneven) code = i16x8.shr_s(i16x8.shl(unevenLevels(nearestUneven(code)), 8), 8);
    const weighted = i16x8.mul(weight, code);
    sumCodeCode = i32x4.add(sumCodeCode, i32x4.dot_i16x8_s(weighted, code));
    sumCodeValue = i32x4.add(sumCodeValue, i32x4.dot_i16x8_s(weighted, value));
    if (!isCentred(levels)) sumCode = i32x4.add(sumCode, i32x4.dot_i16x8_s(weight, code));
  }
  let spread = f32x4.convert_i32x4_s(sumCodeCode);
  let covariance = f32x4.convert_i32x4_s(sumCodeValue);
  if (!isCentred(levels)) {
    const total = f32x4.convert_i32x4_s(sumCode);
    const meanCode = f32x4.div(total, sub.totalWeight);
    spread = f32x4.sub(spread, f32x4.mul(total, meanCode));
    covariance = f32x4.sub(covariance, f32x4.mul(total, sub.mean));
    trial.meanCode = meanCode;
  }
  // Unequal codes spread by at least a half; below that only rounding noise is left.
  const step = v128.and(f32x4.div(covariance, spread), f32x4.gt(spread, splat(0.4)));
  trial.bestStep = step;
  trial.spread = spread;
  trial.explained = f32x4.mul(step, covariance);
}

/** Tries the levels that lie `step` apart with code 0 at `middle`, both in scaled values. */
export function runTrialAt(
  trial: Trial,
  sub: SubBlock,
  step: v128,
  middle: v128,
  size: i32,
  bits: i32,
  levels: Levels,
): void {
  const gain = clamp(f32x4.div(splat(32768), step), -32767, 32767);
  const shift = clamp(f32x4.neg(middle), -16384, 16384);
  runTrial(trial, sub, roundToPairs(gain, gain), roundToPairs(shift, shift), size, bits, levels);
}

/** The gain and shift of each opening trial. */
const openings = memory.data(32 * 32, 16);
let openingCount = 0;

/**
 * Plans `count` opening trials, which lay the ends of the range from `least` to `most` codes beyond the
 * outermost levels. A positive overhang clips the extremes for a finer step.
 */
export function planOpenings(count: i32, least: f32, most: f32, bits: i32, levels: Levels): void {
  const half = <f32>(1 << (bits - 1));
  for (let index = 0; index < count; index++) {
    const below = half + least + ((most - least) * (<f32>index + 0.5)) / <f32>count;
    // Golden-ratio steps for the upper end spread the pairs of overhangs evenly over their square.
    const turn = <f32>index * 0.618034 + 0.5;
    const above = isCentred(levels) ? below : half - 1 + least + (most - least) * (turn - floor(turn));
    const gain = nearest(((above + below) * 16384) / FULL_SCALE);
    // Uneven levels differ on their two sides, so every other opening lays the weights the other way round.
    const isTurned = levels === Levels.Uneven && index % 2 === 1;
    v128.store(openings + index * 32, i16x8.splat(<i16>(isTurned ? gain * -0.92 : gain)));
    v128.store(openings + index * 32, i16x8.splat(<i16>nearest(((above - below) * 16384) / gain)), 16);
  }
  openingCount = count;
}

/** Scratch space for a trial that may not be kept. */
export function spareTrial(): Trial {
  return changetype<Trial>(spare);
}

/** Leaves in `best`, lane by lane, the opening trial whose codes explain the most. */
export function runOpenings(best: Trial, sub: SubBlock, size: i32, bits: i32, levels: Levels): void {
  const trial = spareTrial();
  let explained = splat(-1);
  let bestStep = zeros();
  let spread = zeros();
  let meanCode = zeros();
  for (let index = 0; index < openingCount; index++) {
    runTrial(trial, sub, v128.load(openings + index * 32), v128.load(openings + index * 32, 16), size, bits, levels);
    const better = f32x4.gt(trial.explained, explained);
    explained = f32x4.pmax(explained, trial.explained);
    bestStep = v128.bitselect(trial.bestStep, bestStep, better);
    spread = v128.bitselect(trial.spread, spread, better);
    if (!isCentred(levels)) meanCode = v128.bitselect(trial.meanCode, meanCode, better);
  }
  best.explained = explained;
  best.bestStep = bestStep;
  best.spread = spread;
  best.meanCode = meanCode;
}
