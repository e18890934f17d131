import { ROUNDER, splat, zeros } from '../simd';
import { binadeOf, GroupLevels, inverseOf } from './levels';

function floatCodes(values: v128, levels: GroupLevels): v128 {
  const dropped = 23 - levels.mantissaBits;
  const smallestNormal = splat(levels.smallestNormal);
  const magnitude = f32x4.abs(values);
  const binade = binadeOf(magnitude, smallestNormal);
  const rounder = i32x4.add(binade, i32x4.splat(dropped << 23));
  const mantissa = i32x4.sub(f32x4.add(magnitude, rounder), rounder);
  const code = i32x4.add(i32x4.shr_u(i32x4.sub(binade, smallestNormal), dropped), mantissa);
  // Zero never gets a sign: in some formats that pattern is NaN.
  const isNegative = v128.andnot(f32x4.lt(values, zeros()), i32x4.eq(code, zeros()));
  return v128.or(code, v128.and(isNegative, i32x4.splat(levels.codeMark)));
}

/** For levels too large for the rounding trick. */
function wideCodes(values: v128, levels: GroupLevels): v128 {
  const nearest = f32x4.nearest(values);
  const level = levels.lowest < 0 ? i32x4.trunc_sat_f32x4_s(nearest) : i32x4.trunc_sat_f32x4_u(nearest);
  return v128.xor(i32x4.add(level, i32x4.splat(levels.codeMark)), i32x4.splat(levels.flip));
}

function inRange(source: usize, shift: v128, gain: v128, low: v128, high: v128): v128 {
  return f32x4.pmin(f32x4.pmax(low, f32x4.mul(f32x4.sub(v128.load(source), shift), gain)), high);
}

/** Writes each weight's nearest code, as 32 bits. A group's last vector may spill into the next group's place. */
export function roundGroups(
  source: usize,
  groups: u32,
  size: u32,
  description: usize,
  scales: usize,
  offsets: usize,
  out: usize,
): void {
  const levels = changetype<GroupLevels>(description);
  const low = splat(levels.lowest);
  const high = splat(levels.highest);
  const isFloat = levels.smallestNormal > 0;
  const isPlain = !isFloat && levels.highest <= 1e6;
  const base = i32x4.sub(splat(ROUNDER), i32x4.splat(levels.codeMark));
  const flip = i32x4.splat(levels.flip);
  for (let group: u32 = 0; group < groups; group++, source += size * 4, out += size * 4) {
    const gain = splat(inverseOf(load<f32>(scales + group * 4)));
    const shift = v128.load32_splat(offsets + group * 4);
    if (isPlain) {
      for (let at: usize = 0; at < size * 4; at += 16) {
        const rounded = f32x4.add(inRange(source + at, shift, gain, low, high), splat(ROUNDER));
        v128.store(out + at, v128.xor(i32x4.sub(rounded, base), flip));
      }
      continue;
    }
    for (let at: usize = 0; at < size * 4; at += 16) {
      const values = inRange(source + at, shift, gain, low, high);
      v128.store(out + at, isFloat ? floatCodes(values, levels) : wideCodes(values, levels));
    }
  }
}
