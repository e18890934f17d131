// 128 bytes of low nibbles (each half of the block as 64 low and 64 high), 64 bytes of high bit pairs,
// 16 signed scales, f16 step.
import { loadHalf } from '../half';
import { fitSuperBlock } from '../search/fit-super-block';
import { blockScale, field, roundToLevels, subScales } from '../search/grid';
import { Levels } from '../search/sub-block';
import { planOpenings } from '../search/trial';
import { expandCentred, gatherBits, moveBits, packTwoBitFields, times, twoBitFieldsAt } from './bits';
import { encodeBlocks } from './encode';

function fit(source: usize, stride: usize, importance: usize): void {
  fitSuperBlock(source, stride, importance, 16, 6, Levels.Symmetric, 8, true);
}

function round(source: usize, row: usize): void {
  roundToLevels(source, row, 256, 16, 6);
}

function pack(row: usize, out: usize): void {
  for (let at: usize = 0; at < 128; at += 16) v128.store(out + at, gatherBits((at / 64) * 128 + (at % 64), 64, 0, 4));
  packTwoBitFields(4, out + 128);
  for (let sub: usize = 0; sub < 16; sub++) store<i8>(out + sub, field(subScales, sub, row), 192);
  store<u16>(out, field(blockScale, 0, row), 208);
}

export function encodeQ6_K(source: usize, rows: usize, columns: usize, importance: usize, out: usize): void {
  planOpenings(7, -7, 0.6, 6, Levels.Symmetric);
  encodeBlocks(source, rows, columns, importance, out, 256, 210, fit, round, pack);
}

export function decodeQ6_K(source: usize, count: usize, out: usize): void {
  for (const end = out + count * 4; out < end; out += 1024, source += 210) {
    const step = loadHalf(source + 208);
    for (let at: usize = 0; at < 256; at += 16) {
      const low = moveBits(v128.load(source + (at / 128) * 64 + (at % 64)), <i32>((at % 128) / 64) * 4, 4, 0);
      const code = v128.or(low, i16x8.shl(twoBitFieldsAt(source + 128, at), 4));
      expandCentred(code, 32, times(step, load<i8>(source + at / 16, 192)), out + at * 4);
    }
  }
}
