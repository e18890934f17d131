// The 256 points of E8 that hold the residual at three bits.
import { square, zeros } from '../simd';

const points = memory.data(256 * 32, 16);
/** Every four points, a vector for each coordinate. */
const columns = memory.data(256 * 32, 16);
let count = 0;

function put(coordinate: i32, value: f32): void {
  store<f32>(points + count * 32 + coordinate * 4, value);
  store<f32>(columns + (count >> 2) * 128 + coordinate * 16 + (count & 3) * 4, value);
}

export function prepareBall(): void {
  if (count > 0) return;
  for (let number = 0; number < 6561; number++) {
    let ones = 0;
    for (let at = 7, rest = number; at >= 0; at--, rest /= 3) {
      put(at, <f32>((rest % 3) - 1));
      ones += <i32>(rest % 3 !== 1);
    }
    if (ones === 0 || ones === 2) count++;
  }
  for (let pluses = 0; pluses < 256; pluses++) {
    if (popcnt(pluses) & 1) continue;
    for (let at = 0; at < 8; at++) put(at, (pluses >> (7 - at)) & 1 ? 0.5 : -0.5);
    count++;
  }
  for (let axis = 0; axis < 15; axis++, count++) put(axis & 7, axis < 8 ? 2 : -2);
}

export function ballHalf(index: u32, half: usize): v128 {
  return v128.load(points + index * 32 + half);
}

export function nearestInBall(values: usize): u32 {
  let least = i32x4.splat(0x7fffffff);
  for (let first = 0; first < 256; first += 4) {
    let distance = zeros();
    for (let at = 0; at < 8; at++)
      distance = f32x4.add(
        distance,
        square(f32x4.sub(v128.load32_splat(values + at * 4), v128.load(columns + first * 32 + at * 16))),
      );
    // The index rides in the distance's last byte.
    least = i32x4.min_s(
      least,
      v128.or(v128.and(distance, i32x4.splat(-256)), i32x4.add(i32x4.splat(first), i32x4(0, 1, 2, 3))),
    );
  }
  least = i32x4.min_s(least, i32x4.shuffle(least, least, 2, 3, 0, 1));
  return min(i32x4.extract_lane(least, 0), i32x4.extract_lane(least, 1)) & 255;
}
