// The fit for K-quants: 256 weights whose sub-blocks take integer multiples of an f16 step and minimum.
// Trials are judged with those integers in place, so the cost of rounding a scale is part of the choice.
import { awayFromZero, fromHalves, toHalves } from '../half';
import { clamp, extreme, mulAdd, reciprocal, splat, square, zeros } from '../simd';
import { blockOffset, blockScale, setLevels, subOffsets, subScales } from './grid';
import { isCentred, Levels, loadSubBlock, SubBlock, subBlockAt } from './sub-block';
import { keepTrial, runOpenings, runTrialAt, spareTrial, TRIAL_BYTES, Trial } from './trial';

/** The best that is known for one sub-block. Lengths are in its scaled values. */
@unmanaged
class Choice {
  error: v128;
  scale: v128;
  offset: v128;
  /** The reciprocal of the sub-block's unit, and its weighted mean counted from zero. */
  perUnit: v128;
  mean: v128;

  /** The trial that this choice was judged on follows the fields. */
  get trial(): Trial {
    return changetype<Trial>(changetype<usize>(this) + offsetof<Choice>());
  }
}

const CHOICE_BYTES: i32 = 80 + TRIAL_BYTES;
const choices = memory.data(16 * CHOICE_BYTES, 16);

/** The block's step and minimum, as the file will hold them. */
let blockStep = i32x4(0, 0, 0, 0);
let blockMinimum = i32x4(0, 0, 0, 0);
let perBlockStep = i32x4(0, 0, 0, 0);
let perBlockMinimum = i32x4(0, 0, 0, 0);

function choiceAt(index: i32): Choice {
  return changetype<Choice>(choices + index * CHOICE_BYTES);
}

function setBlockScales(step: v128, minimum: v128): void {
  v128.store(blockScale, toHalves(step));
  v128.store(blockOffset, toHalves(minimum));
  blockStep = fromHalves(v128.load(blockScale));
  blockMinimum = fromHalves(v128.load(blockOffset));
  perBlockStep = reciprocal(blockStep);
  perBlockMinimum = reciprocal(blockMinimum);
}

/** The best step for a trial's codes, of mean `code`, when the minimum must lie in 0..`highest`. */
function stepWithinLimits(trial: Trial, sub: SubBlock, mean: v128, code: v128, highest: v128): v128 {
  const wanted = f32x4.sub(f32x4.mul(trial.bestStep, code), mean);
  const moved = f32x4.sub(f32x4.pmin(highest, f32x4.pmax(zeros(), wanted)), wanted);
  const pull = f32x4.mul(sub.totalWeight, code);
  const stiffness = f32x4.add(mulAdd(pull, code, trial.spread), splat(1e-6));
  return f32x4.add(trial.bestStep, f32x4.div(f32x4.mul(pull, moved), stiffness));
}

/** Gives a trial's codes their best integers, and makes them the choice where they beat it. */
function consider(trial: Trial, index: i32, bits: i32, levels: Levels, scaleBits: i32): void {
  const sub = subBlockAt(index);
  const choice = choiceAt(index);
  const step = f32x4.mul(blockStep, choice.perUnit);
  const perStep = f32x4.mul(perBlockStep, sub.unit);
  const range = <f32>(1 << scaleBits);
  let scale = zeros();
  let offset = zeros();
  let error = f32x4.neg(trial.explained);
  if (isCentred(levels)) {
    scale = f32x4.nearest(clamp(f32x4.mul(trial.bestStep, perStep), -range / 2, range / 2 - 1));
  } else {
    const minimum = f32x4.mul(blockMinimum, choice.perUnit);
    const code = f32x4.add(trial.meanCode, splat(<f32>(1 << (bits - 1))));
    const wanted = stepWithinLimits(trial, sub, choice.mean, code, f32x4.mul(minimum, splat(range - 1)));
    scale = f32x4.nearest(clamp(f32x4.mul(wanted, perStep), 0, range - 1));
    const excess = f32x4.sub(f32x4.mul(f32x4.mul(scale, step), code), choice.mean);
    offset = f32x4.nearest(clamp(f32x4.mul(excess, f32x4.mul(perBlockMinimum, sub.unit)), 0, range - 1));
    error = mulAdd(sub.totalWeight, square(f32x4.sub(excess, f32x4.mul(offset, minimum))), error);
  }
  error = mulAdd(trial.spread, square(f32x4.sub(f32x4.mul(scale, step), trial.bestStep)), error);
  const better = f32x4.lt(error, choice.error);
  choice.error = f32x4.pmin(choice.error, error);
  choice.scale = v128.bitselect(scale, choice.scale, better);
  choice.offset = v128.bitselect(offset, choice.offset, better);
  keepTrial(choice.trial, trial, better);
}

/** Rounds a sub-block against its choice with `move` added to the scale, and considers the codes that come out. */
function tryNeighbour(index: i32, move: f32, size: i32, bits: i32, levels: Levels, scaleBits: i32): void {
  const sub = subBlockAt(index);
  const choice = choiceAt(index);
  const step = f32x4.mul(f32x4.add(choice.scale, splat(move)), blockStep);
  const middle = f32x4.sub(
    f32x4.mul(step, splat(<f32>(1 << (bits - 1)))),
    mulAdd(choice.offset, blockMinimum, sub.centre),
  );
  runTrialAt(spareTrial(), sub, f32x4.mul(step, choice.perUnit), f32x4.mul(middle, choice.perUnit), size, bits, levels);
  consider(spareTrial(), index, bits, levels, scaleBits);
}

/** Least squares for the block's step and minimum, given every sub-block's integers and codes. */
function refitBlockScales(count: i32, bits: i32, levels: Levels): void {
  let stepStep = zeros();
  let stepTarget = zeros();
  let stepMinimum = zeros();
  let minimumMinimum = zeros();
  let minimumTarget = zeros();
  for (let index = 0; index < count; index++) {
    const sub = subBlockAt(index);
    const choice = choiceAt(index);
    const pull = f32x4.mul(f32x4.mul(sub.weightUnit, choice.trial.spread), choice.scale);
    stepStep = mulAdd(pull, choice.scale, stepStep);
    stepTarget = mulAdd(pull, f32x4.mul(choice.trial.bestStep, sub.unit), stepTarget);
    if (isCentred(levels)) continue;
    const weight = f32x4.mul(sub.weightUnit, sub.totalWeight);
    const rise = f32x4.mul(choice.scale, f32x4.add(choice.trial.meanCode, splat(<f32>(1 << (bits - 1)))));
    const weightedRise = f32x4.mul(weight, rise);
    const weightedOffset = f32x4.mul(weight, choice.offset);
    const mean = f32x4.mul(choice.mean, sub.unit);
    stepStep = mulAdd(weightedRise, rise, stepStep);
    stepTarget = mulAdd(weightedRise, mean, stepTarget);
    stepMinimum = mulAdd(weightedRise, choice.offset, stepMinimum);
    minimumMinimum = mulAdd(weightedOffset, choice.offset, minimumMinimum);
    minimumTarget = mulAdd(weightedOffset, mean, minimumTarget);
  }
  const perMinimum = reciprocal(minimumMinimum);
  const coupling = f32x4.mul(stepMinimum, perMinimum);
  const stiffness = f32x4.sub(stepStep, f32x4.mul(coupling, stepMinimum));
  const step = f32x4.div(f32x4.sub(stepTarget, f32x4.mul(coupling, minimumTarget)), stiffness);
  const minimum = f32x4.sub(f32x4.mul(coupling, step), f32x4.mul(minimumTarget, perMinimum));
  // Nearly constant blocks leave the two unknowns inseparable; they keep what they had.
  const solved = f32x4.gt(stiffness, f32x4.mul(stepStep, splat(1e-3)));
  setBlockScales(v128.bitselect(step, blockStep, solved), v128.bitselect(minimum, blockMinimum, solved));
}

/** Runs the opening trials of every sub-block, and sizes the block's scales to reach the largest winner. */
function survey(
  source: usize,
  stride: usize,
  importance: usize,
  size: i32,
  bits: i32,
  levels: Levels,
  scaleBits: i32,
): void {
  let largestStep = zeros();
  let largestMinimum = zeros();
  for (let index = 0; index < 256 / size; index++) {
    const sub = subBlockAt(index);
    const choice = choiceAt(index);
    const start = index * size * 4;
    loadSubBlock(sub, source + start, stride, importance ? importance + start : 0, size, bits, levels);
    choice.perUnit = reciprocal(sub.unit);
    choice.mean = mulAdd(sub.centre, choice.perUnit, sub.mean);
    choice.error = splat(Infinity);
    choice.scale = zeros();
    choice.offset = zeros();
  }
  for (let index = 0; index < 256 / size; index++) {
    runOpenings(choiceAt(index).trial, subBlockAt(index), size, bits, levels);
  }
  for (let index = 0; index < 256 / size; index++) {
    const sub = subBlockAt(index);
    const choice = choiceAt(index);
    const best = choice.trial;
    let step = best.bestStep;
    if (!isCentred(levels)) {
      const code = f32x4.add(best.meanCode, splat(<f32>(1 << (bits - 1))));
      step = stepWithinLimits(best, sub, choice.mean, code, splat(Infinity));
      largestMinimum = f32x4.pmax(largestMinimum, f32x4.mul(f32x4.sub(f32x4.mul(step, code), choice.mean), sub.unit));
    }
    largestStep = extreme(f32x4.mul(step, sub.unit), largestStep);
  }
  const range = <f32>(1 << scaleBits);
  const perTop = splat(isCentred(levels) ? -2 / range : 1 / (range - 1));
  setBlockScales(awayFromZero(f32x4.mul(largestStep, perTop)), awayFromZero(f32x4.mul(largestMinimum, perTop)));
}

export function fitSuperBlock(
  source: usize,
  stride: usize,
  importance: usize,
  size: i32,
  bits: i32,
  levels: Levels,
  scaleBits: i32,
  triesNeighbours: bool,
): void {
  const count = 256 / size;
  survey(source, stride, importance, size, bits, levels, scaleBits);
  for (let index = 0; index < count; index++) consider(choiceAt(index).trial, index, bits, levels, scaleBits);
  // Sub-blocks take turns, so that the processor has other work while one waits for its last result.
  for (let turn = 0; triesNeighbours && turn < 2; turn++) {
    const move: f32 = turn === 0 ? -1 : 1;
    for (let index = 0; index < count; index++) tryNeighbour(index, move, size, bits, levels, scaleBits);
  }
  refitBlockScales(count, bits, levels);
  const zeroCode: f32 = isCentred(levels) ? <f32>(1 << (bits - 1)) : 0;
  for (let index = 0; index < count; index++) {
    const choice = choiceAt(index);
    v128.store(subScales + index * 16, i32x4.trunc_sat_f32x4_s(choice.scale));
    v128.store(subOffsets + index * 16, i32x4.trunc_sat_f32x4_s(choice.offset));
    setLevels(index, f32x4.mul(choice.scale, blockStep), f32x4.mul(choice.offset, blockMinimum), zeroCode);
  }
}
