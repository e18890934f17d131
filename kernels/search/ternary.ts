// The fit for 256 weights that are each -1, 0 or 1 times one f16 step.
import { fromHalves, toHalves } from '../half';
import { reciprocal, splat, spreadSum, zeros } from '../simd';
import { codes, Kept, roundToLevels, setLevels } from './grid';

/** Fills `codes` with 0 to 2, and returns the step's bits. A model that is ternary already comes through exactly. */
export function fitTernary(source: usize): i32 {
  let step = zeros();
  for (let at = 0; at < 1024; at += 16) step = f32x4.add(step, f32x4.abs(v128.load(source + at)));
  step = f32x4.mul(spreadSum(step), splat(1.5 / 256));
  // Lloyd's method: the step is the mean size of the weights that it does not round to zero.
  for (let pass = 0; pass < 3; pass++) {
    const bound = f32x4.mul(step, splat(0.5));
    let sizes = zeros();
    let count = zeros();
    for (let at = 0; at < 1024; at += 16) {
      const size = f32x4.abs(v128.load(source + at));
      const isKept = f32x4.gt(size, bound);
      sizes = f32x4.add(sizes, v128.and(size, isKept));
      count = i32x4.sub(count, isKept);
    }
    step = f32x4.mul(spreadSum(sizes), reciprocal(spreadSum(f32x4.convert_i32x4_s(count))));
  }
  const bits = toHalves(step);
  setLevels(0, fromHalves(bits), zeros(), 1);
  roundToLevels(source, 0, 256, 256, 2, Kept.AllButHighest);
  for (let at = 0; at < 256; at += 16) v128.store(codes + at, i8x16.min_u(v128.load(codes + at), i8x16.splat(2)));
  return i32x4.extract_lane(bits, 0);
}
