// The fit for blocks of 32 weights with an f16 step and, unless symmetric, an f16 offset.
import { awayFromZero, fromHalves, toHalves } from '../half';
import { mulAdd, splat, zeros } from '../simd';
import { blockOffset, blockScale, setLevels } from './grid';
import { isCentred, Levels, loadSubBlock, subBlockAt } from './sub-block';
import { runOpenings, TRIAL_BYTES, Trial } from './trial';

const SIZE = 32;
const winner = memory.data(TRIAL_BYTES, 16);

export function fitBlock(source: usize, stride: usize, importance: usize, bits: i32, levels: Levels): void {
  const sub = subBlockAt(0);
  const best = changetype<Trial>(winner);
  loadSubBlock(sub, source, stride, importance, SIZE, bits, levels);
  runOpenings(best, sub, SIZE, bits, levels);

  const middle = <f32>(1 << (bits - 1));
  const scale = toHalves(awayFromZero(f32x4.mul(best.bestStep, sub.unit)));
  const step = fromHalves(scale);
  v128.store(blockScale, scale);
  if (isCentred(levels)) {
    setLevels(0, step, zeros(), middle);
    return;
  }
  const mean = mulAdd(sub.mean, sub.unit, sub.centre);
  const offset = toHalves(f32x4.sub(mean, f32x4.mul(step, f32x4.add(best.meanCode, splat(middle)))));
  v128.store(blockOffset, offset);
  setLevels(0, step, f32x4.neg(fromHalves(offset)), 0);
}
