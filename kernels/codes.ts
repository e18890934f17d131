// Codes of any width, between their packed bytes and one 32-bit integer each.
// A layout (see src/codecs/packing.ts) is a run's bytes, its codes, its number of fields, and the fields.
import { mulAdd, splat } from './simd';

/** Some bits of one code that lie within one byte of a run. */
@unmanaged
class Field {
  byte: u32;
  shift: u32;
  code: u32;
  from: u32;
  mask: u32;
}

function fieldAt(layout: usize, index: u32): Field {
  return changetype<Field>(layout + 12 + index * offsetof<Field>());
}

export function packFields(codes: usize, runs: u32, layout: usize, out: usize): void {
  const runBytes = load<u32>(layout);
  const codeStride = load<u32>(layout, 4) * 4;
  memory.fill(out, 0, runs * runBytes);
  for (let index: u32 = 0; index < load<u32>(layout, 8); index++) {
    const field = fieldAt(layout, index);
    const from = field.from;
    const mask = field.mask;
    const shift = field.shift;
    let code = codes + field.code * 4;
    for (let at = out + field.byte, end = at + runs * runBytes; at < end; at += runBytes, code += codeStride) {
      store<u8>(at, <u32>load<u8>(at) | (((load<u32>(code) >> from) & mask) << shift));
    }
  }
}

export function unpackFields(source: usize, runs: u32, layout: usize, codes: usize): void {
  const runBytes = load<u32>(layout);
  const codeStride = load<u32>(layout, 4) * 4;
  memory.fill(codes, 0, runs * codeStride);
  for (let index: u32 = 0; index < load<u32>(layout, 8); index++) {
    const field = fieldAt(layout, index);
    const from = field.from;
    const mask = field.mask;
    const shift = field.shift;
    let code = codes + field.code * 4;
    for (let at = source + field.byte, end = at + runs * runBytes; at < end; at += runBytes, code += codeStride) {
      store<u32>(code, load<u32>(code) | (((<u32>load<u8>(at) >> shift) & mask) << from));
    }
  }
}

function narrowSixteen(codes: usize): v128 {
  const low = i16x8.narrow_i32x4_u(v128.load(codes), v128.load(codes, 16));
  return i8x16.narrow_i16x8_u(low, i16x8.narrow_i32x4_u(v128.load(codes, 32), v128.load(codes, 48)));
}

function widenEight(halves: v128, codes: usize): void {
  v128.store(codes, i32x4.extend_low_i16x8_u(halves));
  v128.store(codes, i32x4.extend_high_i16x8_u(halves), 16);
}

/** Whole bytes and nibbles are most of all codes, so they skip the table. */
export function packBytes(codes: usize, count: u32, out: usize): void {
  for (let at: u32 = 0; at < count; at += 16) v128.store(out + at, narrowSixteen(codes + at * 4));
}

export function unpackBytes(source: usize, count: u32, codes: usize): void {
  for (let at: u32 = 0; at < count; at += 8) widenEight(v128.load8x8_u(source + at), codes + at * 4);
}

export function packLowNibbleFirst(codes: usize, count: u32, out: usize): void {
  for (let at: u32 = 0; at < count; at += 16) {
    const pairs = narrowSixteen(codes + at * 4);
    const joined = v128.and(v128.or(pairs, i16x8.shr_u(pairs, 4)), i16x8.splat(255));
    v128.store64_lane(out + at / 2, i8x16.narrow_i16x8_u(joined, joined), 0);
  }
}

export function unpackNibbles(source: usize, count: u32, codes: usize, highFirst: bool): void {
  for (let at: u32 = 0; at < count; at += 16) {
    const bytes = v128.load8x8_u(source + at / 2);
    const low = v128.and(bytes, i16x8.splat(15));
    const high = i16x8.shr_u(bytes, 4);
    const first = highFirst ? high : low;
    const second = highFirst ? low : high;
    widenEight(i16x8.shuffle(first, second, 0, 8, 1, 9, 2, 10, 3, 11), codes + at * 4);
    widenEight(i16x8.shuffle(first, second, 4, 12, 5, 13, 6, 14, 7, 15), codes + at * 4 + 32);
  }
}

/** Bytes that lie `step` apart, each replaced by its entry in a table of its own, and joined. */
function moved(source: usize, count: u32, step: u32, tables: usize): u64 {
  let word: u64 = 0;
  for (let at: u32 = 0; at < count; at++) word |= load<u64>(tables + at * 2048 + <u32>load<u8>(source + at * step) * 8);
  return word;
}

/** For codes under 8 bits: eight of them fit one word, which `bytes` bytes of are kept. */
export function packEights(codes: usize, count: u32, bytes: u32, tables: usize, out: usize): void {
  for (const end = codes + count * 4; codes < end; codes += 32, out += bytes)
    store<u64>(out, moved(codes, 8, 4, tables));
}

export function unpackEights(source: usize, count: u32, bytes: u32, tables: usize, codes: usize): void {
  for (const end = codes + count * 4; codes < end; codes += 32, source += bytes)
    widenEight(i16x8.extend_low_i8x16_u(i64x2.splat(moved(source, bytes, 1, tables))), codes);
}

/** In place: each code, with the bits of `flip` inverted, less `zero`, as a float. */
export function codesToFloats(codes: usize, count: u32, flip: i32, zero: i32, isU32: bool): void {
  const flips = i32x4.splat(flip);
  const middle = i32x4.splat(zero);
  for (let at = codes; at < codes + count * 4; at += 16) {
    const value = i32x4.sub(v128.xor(v128.load(at), flips), middle);
    v128.store(at, isU32 ? f32x4.convert_i32x4_u(value) : f32x4.convert_i32x4_s(value));
  }
}

/** In place: each code's entry in a table of floats. */
export function lookUpCodes(codes: usize, count: u32, table: usize): void {
  for (let at = codes; at < codes + count * 4; at += 4) store<f32>(at, load<f32>(table + load<u32>(at) * 4));
}

/**
 * In place: `(value - shift) * scale + offset`, with the next of each for every `run` values. The first run
 * has only `firstRun` values left. `shifts` and `offsets` may be 0.
 */
export function scaleRuns(
  values: usize,
  count: u32,
  firstRun: u32,
  run: u32,
  scales: usize,
  shifts: usize,
  offsets: usize,
): void {
  const end = values + count * 4;
  let stop = values + firstRun * 4;
  for (let index: usize = 0; values < end; index += 4, stop += run * 4) {
    const scale = load<f32>(scales + index);
    const shift = shifts ? load<f32>(shifts + index) : <f32>0;
    const offset = offsets ? load<f32>(offsets + index) : <f32>0;
    stop = min(stop, end);
    for (; values + 16 <= stop; values += 16) {
      v128.store(values, mulAdd(f32x4.sub(v128.load(values), splat(shift)), splat(scale), splat(offset)));
    }
    for (; values < stop; values += 4) store<f32>(values, (load<f32>(values) - shift) * scale + offset);
  }
}
