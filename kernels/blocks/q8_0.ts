// An f16 step, then 32 signed bytes.
import { loadHalf } from '../half';
import { fitBlock } from '../search/fit-block';
import { blockScale, field, Kept, roundToLevels } from '../search/grid';
import { Levels } from '../search/sub-block';
import { planOpenings } from '../search/trial';
import { zeros } from '../simd';
import { codesAt, expand } from './bits';
import { encodeBlocks } from './encode';

function fit(source: usize, stride: usize, importance: usize): void {
  fitBlock(source, stride, importance, 8, Levels.Symmetric);
}

function round(source: usize, row: usize): void {
  roundToLevels(source, row, 32, 32, 8, Kept.AllButLowest);
}

function pack(row: usize, out: usize): void {
  store<u16>(out, field(blockScale, 0, row));
  for (let at: usize = 0; at < 32; at += 16) {
    // Runtimes negate these bytes, which -128 would not survive.
    v128.store(out + at, v128.xor(i8x16.max_u(codesAt(at), i8x16.splat(1)), i8x16.splat(-128)), 2);
  }
}

export function encodeQ8_0(source: usize, rows: usize, columns: usize, importance: usize, out: usize): void {
  planOpenings(2, -6, -1, 8, Levels.Symmetric);
  encodeBlocks(source, rows, columns, importance, out, 32, 34, fit, round, pack);
}

export function decodeQ8_0(source: usize, count: usize, out: usize): void {
  for (const end = out + count * 4; out < end; out += 128, source += 34) {
    const step = loadHalf(source);
    expand(v128.load(source, 2), step, zeros(), out);
    expand(v128.load(source, 18), step, zeros(), out + 64);
  }
}
