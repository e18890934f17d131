import { maxOfLanes, mulAdd, sumOfLanes, zeros } from './simd';

/** Writes two f64 at `out`: the sum of squares of `original`, then that of its difference from `decoded`. */
export function compare(original: usize, decoded: usize, count: usize, out: usize): void {
  let energyLow = zeros();
  let energyHigh = zeros();
  let errorLow = zeros();
  let errorHigh = zeros();
  let at: usize = 0;
  for (; at + 32 <= count * 4; at += 32) {
    const low = v128.load(original + at);
    const high = v128.load(original + at, 16);
    const lowGap = f32x4.sub(low, v128.load(decoded + at));
    const highGap = f32x4.sub(high, v128.load(decoded + at, 16));
    energyLow = mulAdd(low, low, energyLow);
    energyHigh = mulAdd(high, high, energyHigh);
    errorLow = mulAdd(lowGap, lowGap, errorLow);
    errorHigh = mulAdd(highGap, highGap, errorHigh);
  }
  let energy = sumOfLanes(energyLow) + sumOfLanes(energyHigh);
  let error = sumOfLanes(errorLow) + sumOfLanes(errorHigh);
  for (; at < count * 4; at += 4) {
    const value = <f64>load<f32>(original + at);
    const gap = value - <f64>load<f32>(decoded + at);
    energy += value * value;
    error += gap * gap;
  }
  store<f64>(out, energy);
  store<f64>(out, error, 8);
}

/** The largest distance between two runs of floats. */
export function largestGap(original: usize, decoded: usize, count: usize): f32 {
  let gaps = zeros();
  let at: usize = 0;
  for (; at + 16 <= count * 4; at += 16) {
    gaps = f32x4.pmax(gaps, f32x4.abs(f32x4.sub(v128.load(original + at), v128.load(decoded + at))));
  }
  let largest = f32x4.extract_lane(maxOfLanes(gaps), 0);
  for (; at < count * 4; at += 4) largest = max(largest, abs(load<f32>(original + at) - load<f32>(decoded + at)));
  return largest;
}

export function sumOf(values: usize, count: usize): f64 {
  let lanes = zeros();
  let at: usize = 0;
  for (; at + 16 <= count * 4; at += 16) lanes = f32x4.add(lanes, v128.load(values + at));
  let total = sumOfLanes(lanes);
  for (; at < count * 4; at += 4) total += load<f32>(values + at);
  return total;
}

/** The sum of the products of two runs of floats, for a count that 8 divides. */
export function dotOf(first: usize, second: usize, count: usize): f64 {
  let total: f64 = 0;
  for (let at: usize = 0; at < count * 4; at += 32) {
    const low = f32x4.mul(v128.load(first + at), v128.load(second + at));
    total += sumOfLanes(mulAdd(v128.load(first + at, 16), v128.load(second + at, 16), low));
  }
  return total;
}
