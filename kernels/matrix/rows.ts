// What is done to one row at a time. src/compute/primitives.ts says what each means.
import { clamp, fused, maxOfLanes, ROUNDER, splat, square, sumOfLanes, zeros } from '../simd';

const LOWEST: f32 = -3e38;

function isWithin(at: u32, count: u32): v128 {
  return i32x4.lt_u(i32x4(0, 1, 2, 3), i32x4.splat(count - at));
}

/** Four values of a row, with `filler` past its end. */
function read(row: usize, at: u32, count: u32, filler: f32): v128 {
  const values = v128.load(row + at * 4);
  return at + 4 <= count ? values : v128.bitselect(values, splat(filler), isWithin(at, count));
}

function write(row: usize, at: u32, count: u32, values: v128): void {
  const to = row + at * 4;
  if (at + 4 <= count) v128.store(to, values);
  else {
    store<f32>(to, f32x4.extract_lane(values, 0));
    if (at + 1 < count) store<f32>(to, f32x4.extract_lane(values, 1), 4);
    if (at + 2 < count) store<f32>(to, f32x4.extract_lane(values, 2), 8);
  }
}

/** Within 2 units of the last place. Results below e^-60 are 0, since subnormal products are slow. NaN stays NaN. */
function exp(value: v128): v128 {
  const x = f32x4.pmin(value, splat(80));
  const shifted = fused(clamp(x, -61, 80), splat(<f32>Math.LOG2E), splat(ROUNDER));
  const power = f32x4.sub(shifted, splat(ROUNDER));
  const rest = fused(power, splat(2.1219444e-4), fused(power, splat(-0.693359375), x));
  let series = fused(rest, splat(<f32>(1.0 / 720)), splat(<f32>(1.0 / 120)));
  series = fused(series, rest, splat(<f32>(1.0 / 24)));
  series = fused(series, rest, splat(<f32>(1.0 / 6)));
  series = fused(series, rest, splat(0.5));
  series = fused(fused(series, rest, splat(1)), rest, splat(1));
  const scale = i32x4.shl(i32x4.add(shifted, i32x4.splat(127)), 23);
  return v128.andnot(f32x4.mul(series, scale), f32x4.lt(x, splat(-60)));
}

function sigmoid(x: v128): v128 {
  return f32x4.div(splat(1), f32x4.add(splat(1), exp(f32x4.neg(x))));
}

function largest(row: usize, count: u32): v128 {
  let most = splat(LOWEST);
  for (let at: u32 = 0; at < count; at += 4) most = f32x4.pmax(most, read(row, at, count, LOWEST));
  return maxOfLanes(most);
}

export function add(_row: u32, count: u32, out: usize, x: usize, keeps: bool, factor: f32): void {
  for (let at: u32 = 0; at < count; at += 4) {
    const base = keeps ? v128.load(out + at * 4) : zeros();
    write(out, at, count, fused(v128.load(x + at * 4), splat(factor), base));
  }
}

export function weigh(row: u32, count: u32, x: usize, factor: usize): void {
  add(row, count, x, x, false, load<f32>(factor));
}

function meanOf(x: usize, count: u32): f32 {
  let total = zeros();
  for (let at: u32 = 0; at < count; at += 4) total = f32x4.add(total, read(x, at, count, 0));
  return <f32>(sumOfLanes(total) / count);
}

function dot(first: usize, second: usize, count: u32): f32 {
  let total = zeros();
  for (let at: u32 = 0; at < count; at += 4)
    total = fused(read(first, at, count, 0), read(second, at, count, 0), total);
  return <f32>sumOfLanes(total);
}

function normalizerOf(x: usize, count: u32, mean: f32, epsilon: f32): f32 {
  let energy = zeros();
  for (let at: u32 = 0; at < count; at += 4)
    energy = f32x4.add(energy, square(f32x4.sub(read(x, at, count, mean), splat(mean))));
  return <f32>(1 / sqrt(sumOfLanes(energy) / count + epsilon));
}

export function unnormalize(
  row: u32,
  count: u32,
  gradient: usize,
  x: usize,
  gain: usize,
  epsilon: f32,
  centres: bool,
): void {
  times(row, count, gradient, gain, false);
  const mean: f32 = centres ? meanOf(x, count) : 0;
  const shift: f32 = centres ? meanOf(gradient, count) : 0;
  const scale = normalizerOf(x, count, mean, epsilon);
  const along = splat((mean * shift - dot(gradient, x, count) / <f32>count) * scale * scale);
  for (let at: u32 = 0; at < count; at += 4) {
    const across = fused(
      f32x4.sub(v128.load(x + at * 4), splat(mean)),
      along,
      f32x4.sub(v128.load(gradient + at * 4), splat(shift)),
    );
    write(gradient, at, count, f32x4.mul(across, splat(scale)));
  }
}

export function unsoftmax(_row: u32, count: u32, gradient: usize, weights: usize, scale: f32): void {
  const mean = splat(dot(gradient, weights, count));
  for (let at: u32 = 0; at < count; at += 4)
    write(
      gradient,
      at,
      count,
      f32x4.mul(f32x4.sub(v128.load(gradient + at * 4), mean), f32x4.mul(v128.load(weights + at * 4), splat(scale))),
    );
}

export function unactivate(_row: u32, count: u32, gradient: usize, input: usize, kind: u32): void {
  const linear = splat(kind === 0 ? 1 : 1.5957691);
  const cubic = splat(kind === 0 ? 0 : 0.0713548);
  for (let at: u32 = 0; at < count; at += 4) {
    const x = v128.load(input + at * 4);
    const gate = sigmoid(f32x4.mul(x, fused(square(x), cubic, linear)));
    const steepness = f32x4.mul(x, fused(f32x4.mul(square(x), splat(3)), cubic, linear));
    const slope = f32x4.mul(gate, fused(steepness, f32x4.sub(splat(1), gate), splat(1)));
    write(gradient, at, count, f32x4.mul(v128.load(gradient + at * 4), slope));
  }
}

export function normalize(_row: u32, count: u32, out: usize, x: usize, gain: usize, epsilon: f32, centres: bool): void {
  const mean: f32 = centres ? meanOf(x, count) : 0;
  const scale = splat(normalizerOf(x, count, mean, epsilon));
  for (let at: u32 = 0; at < count; at += 4) {
    const centred = f32x4.sub(v128.load(x + at * 4), splat(mean));
    write(out, at, count, f32x4.mul(f32x4.mul(centred, scale), v128.load(gain + at * 4)));
  }
}

export function rotate(_row: u32, count: u32, x: usize, turns: usize, size: u32, pairs: u32, adjacent: bool): void {
  const gap: usize = adjacent ? 4 : pairs * 4;
  const step: usize = adjacent ? 8 : 4;
  for (let head = x; head < x + count * 4; head += size * 4) {
    for (let pair: u32 = 0; pair < pairs; pair++) {
      const at = head + pair * step;
      const cosine = load<f32>(turns + pair * 8);
      const sine = load<f32>(turns + pair * 8, 4);
      const first = load<f32>(at);
      const second = load<f32>(at + gap);
      store<f32>(at, first * cosine - second * sine);
      store<f32>(at + gap, first * sine + second * cosine);
    }
  }
}

export function softmax(row: u32, columns: u32, scores: usize, scale: f32, queries: u32, window: u32): void {
  const end = columns - queries + (row % queries) + 1;
  const count = min(end, window);
  const seen = scores + (end - count) * 4;
  const most = largest(seen, count);
  let total = zeros();
  for (let at: u32 = 0; at < count; at += 4) {
    const weight = exp(f32x4.mul(f32x4.sub(read(seen, at, count, LOWEST), most), splat(scale)));
    total = f32x4.add(total, weight);
    write(seen, at, count, weight);
  }
  add(row, count, seen, seen, false, <f32>(1 / sumOfLanes(total)));
  if (count < end) memory.fill(scores, 0, (end - count) * 4);
  for (let at = end; at < columns; at += 4) write(scores, at, columns, zeros());
}

export function activate(_row: u32, count: u32, out: usize, kind: u32, limit: f32): void {
  for (let at: u32 = 0; at < count; at += 4) {
    const x = v128.load(out + at * 4);
    let result: v128;
    if (kind === 0) result = f32x4.mul(x, sigmoid(x));
    else if (kind === 1)
      result = f32x4.mul(x, sigmoid(f32x4.mul(x, fused(square(x), splat(0.0713548), splat(1.5957691)))));
    else result = fused(sigmoid(f32x4.mul(x, splat(2 / limit))), splat(2 * limit), splat(-limit));
    write(out, at, count, result);
  }
}

export function times(_row: u32, count: u32, out: usize, x: usize, squares: bool): void {
  for (let at: u32 = 0; at < count; at += 4) {
    const product = f32x4.mul(v128.load(x + at * 4), v128.load((squares ? x : out) + at * 4));
    write(out, at, count, product);
  }
}

export function gather(row: u32, count: u32, out: usize, pick: usize, table: usize): void {
  add(row, count, out, table + <usize>load<f32>(pick) * count * 4, false, 1);
}

export function scatter(row: u32, count: u32, x: usize, pick: usize, table: usize): void {
  add(row, count, table + <usize>load<f32>(pick) * count * 4, x, true, load<f32>(pick, 4));
}

export function score(_row: u32, count: u32, logits: usize, base: usize, target: usize, out: usize, first: u32): void {
  const most = largest(logits, count);
  const baseMost = largest(base, count);
  let total = zeros();
  let gap = zeros();
  for (let at: u32 = 0; at < count; at += 4) {
    const own = read(logits, at, count, LOWEST);
    total = f32x4.add(total, exp(f32x4.sub(own, most)));
    if (base === logits) continue;
    const other = read(base, at, count, LOWEST);
    gap = fused(exp(f32x4.sub(other, baseMost)), f32x4.sub(other, own), gap);
  }
  const top = f32x4.extract_lane(most, 0);
  let best: u32 = 0;
  while (best < count && load<f32>(logits + best * 4) !== top) best++;
  const wanted = <u32>load<f32>(target) - first;
  v128.store(out, f32x4(top, <f32>(first + best), <f32>sumOfLanes(total), <f32>sumOfLanes(gap)));
  store<f32>(out, wanted < count ? load<f32>(logits + wanted * 4) : 0, 16);
}
