// One block of 256 weights in a grid type, between its search and its bytes. A weight decodes to
// `scale * (2 * sub-scale + 1)` times its level, which takes a sign or, in the 1-bit types, a shift.
import { loadHalf } from '../half';
import { splat } from '../simd';
import { coordinatesOf, groupSize } from './lattice';

export enum Signs {
  Free,
  /** Seven are stored, and the eighth makes the number of minuses even. */
  Even,
  /** The levels have their own signs, and a bit moves all of them up or down by `SHIFT`. */
  Shifted,
}

export const SHIFT: f32 = 0.125;

export const TWO_BIT_LEVELS = memory.data<f32>([1, 3.125, 5.375]);
export const ONE_BIT_LEVELS = memory.data<f32>([-1, 0, 1]);

/** The f16 scale's bits. */
export const halfScale = memory.data(16, 16);
const groupPoints = memory.data(64 * 4, 16);
/** For every 8 weights, a bit for each that is negative; or 1 if they are shifted down. */
const signBytes = memory.data(32, 16);
const subScales = memory.data(16, 16);

export let subSize: i32 = 0;
export let topSubScale: i32 = 0;
export let signs: Signs = Signs.Free;

export function useLayout(size: i32, scaleBits: i32, kind: Signs): void {
  subSize = size;
  topSubScale = (1 << scaleBits) - 1;
  signs = kind;
}

export function multipleOf(subScale: i32): f32 {
  return <f32>subScale * 2 + 1;
}

export function pointAt(group: i32): i32 {
  return load<i32>(groupPoints + group * 4);
}

export function setPoint(group: i32, point: i32): void {
  store<i32>(groupPoints + group * 4, point);
}

export function signsAt(eight: i32): i32 {
  return load<u8>(signBytes + eight);
}

export function setSigns(eight: i32, bits: i32): void {
  store<u8>(signBytes + eight, bits);
}

export function setSevenSigns(eight: i32, bits: i32): void {
  setSigns(eight, (bits & 127) | (popcnt(bits & 127) << 7));
}

export function subScaleAt(sub: i32): i32 {
  return load<u8>(subScales + sub);
}

export function setSubScale(sub: i32, value: i32): void {
  store<u8>(subScales + sub, value);
}

/** The sign bit in each lane whose bit is set among the low four. */
export function signMask(bits: i32): v128 {
  const places = i32x4(1, 2, 4, 8);
  return i32x4.shl(i32x4.eq(v128.and(i32x4.splat(bits), places), places), 31);
}

export function shiftOf(isDown: i32): v128 {
  return splat(isDown ? -SHIFT : SHIFT);
}

/** The levels of the four weights from `index`, shifted but without their stored signs. */
export function levelsAt(index: i32): v128 {
  const point = pointAt(index >> (groupSize === 8 ? 3 : 2));
  const levels = v128.load(coordinatesOf(point) + (index & (groupSize - 1)) * 4);
  return signs === Signs.Shifted ? f32x4.add(levels, shiftOf(signsAt(index >> 3))) : levels;
}

/** What the four weights from `index` decode to. */
export function decodedAt(index: i32, step: v128): v128 {
  const values = f32x4.mul(step, levelsAt(index));
  return signs === Signs.Shifted ? values : v128.xor(values, signMask(signsAt(index >> 3) >> (index & 4)));
}

export function decodeGridBlocks(
  source: usize,
  count: usize,
  out: usize,
  blockBytes: usize,
  unpack: (source: usize) => void,
): void {
  for (const end = out + count * 4; out < end; source += blockBytes) {
    unpack(source);
    const scale = loadHalf(halfScale);
    for (let sub = 0, index = 0; index < 256; sub++) {
      const step = f32x4.mul(scale, splat(multipleOf(subScaleAt(sub))));
      for (const stop = index + subSize; index < stop; index += 4, out += 16) v128.store(out, decodedAt(index, step));
    }
  }
}

/** The scale where all but IQ1_M keep it, in a block's first two bytes. */
export function packScale(out: usize): void {
  store<u16>(out, load<u16>(halfScale));
}

export function unpackScale(source: usize): void {
  store<u16>(halfScale, load<u16>(source));
}

/** Two sub-scales a byte, the first one low. */
export function packSubScales(out: usize): void {
  for (let at = 0; at < 128 / subSize; at++) store<u8>(out + at, subScaleAt(2 * at) | (subScaleAt(2 * at + 1) << 4));
}

export function unpackSubScales(source: usize): void {
  for (let sub = 0; sub < 256 / subSize; sub++)
    setSubScale(sub, (<i32>load<u8>(source + (sub >> 1)) >> ((sub & 1) * 4)) & 15);
}

/** A sub-block's four runs of seven signs, then its sub-scale, in one word. */
export function signsAndScale(sub: i32): u32 {
  let word = subScaleAt(sub) << 28;
  for (let at = 0; at < 4; at++) word |= (signsAt(sub * 4 + at) & 127) << (7 * at);
  return word;
}

export function setSignsAndScale(sub: i32, word: u32): void {
  setSubScale(sub, word >> 28);
  for (let at = 0; at < 4; at++) setSevenSigns(sub * 4 + at, <i32>word >> (7 * at));
}

/** Each point's low byte, its `width` further bits packed from bit 0 of `high`, and 32 bytes of signs. */
export function packWidePoints(low: usize, high: usize, width: i32, signsOut: usize): void {
  let bits: u64 = 0;
  for (let group = 0; group < 256 / groupSize; group++) {
    store<u8>(low + group, pointAt(group));
    bits |= (<u64>(pointAt(group) >> 8)) << (group * width);
  }
  store<u64>(high, bits);
  memory.copy(signsOut, signBytes, 32);
}

export function unpackWidePoints(low: usize, high: usize, width: i32, signsIn: usize): void {
  for (let group = 0; group < 256 / groupSize; group++) {
    setPoint(
      group,
      <i32>load<u8>(low + group) | ((<i32>(load<u64>(high) >> (group * width)) & ((1 << width) - 1)) << 8),
    );
  }
  memory.copy(signBytes, signsIn, 32);
}
