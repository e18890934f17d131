// 32 bytes of top bits, 64 bytes of low bit pairs, 16 six-bit scales (8 bytes of low nibbles, then 4 of
// high pairs, all plus 32), f16 step.
import { loadHalf } from '../half';
import { fitSuperBlock } from '../search/fit-super-block';
import { blockScale, field, roundToLevels, subScales } from '../search/grid';
import { Levels } from '../search/sub-block';
import { planOpenings } from '../search/trial';
import { expandCentred, packTopBits, packTwoBitFields, times, topBitsAt, twoBitFieldsAt } from './bits';
import { encodeBlocks } from './encode';

function fit(source: usize, stride: usize, importance: usize): void {
  fitSuperBlock(source, stride, importance, 16, 3, Levels.Symmetric, 6, false);
}

function round(source: usize, row: usize): void {
  roundToLevels(source, row, 256, 16, 3);
}

function pack(row: usize, out: usize): void {
  packTopBits(2, out);
  packTwoBitFields(0, out + 32);
  let low: u64 = 0;
  let high: u32 = 0;
  for (let sub: u32 = 0; sub < 16; sub++) {
    const scale = <u32>(field(subScales, sub, row) + 32);
    low |= (<u64>(scale & 15)) << ((sub % 8) * 8 + (sub / 8) * 4);
    high |= (scale >> 4) << ((sub % 4) * 8 + (sub / 4) * 2);
  }
  store<u64>(out, low, 96);
  store<u32>(out, high, 104);
  store<u16>(out, field(blockScale, 0, row), 108);
}

export function encodeQ3_K(source: usize, rows: usize, columns: usize, importance: usize, out: usize): void {
  planOpenings(6, -1.2, 1.5, 3, Levels.Symmetric);
  encodeBlocks(source, rows, columns, importance, out, 256, 110, fit, round, pack);
}

export function decodeQ3_K(source: usize, count: usize, out: usize): void {
  for (const end = out + count * 4; out < end; out += 1024, source += 110) {
    const step = loadHalf(source + 108);
    for (let sub: u32 = 0; sub < 16; sub++) {
      const low = (<u32>load<u8>(source + (sub % 8), 96) >> ((sub / 8) * 4)) & 15;
      const high = (<u32>load<u8>(source + (sub % 4), 104) >> ((sub / 4) * 2)) & 3;
      const code = v128.or(twoBitFieldsAt(source + 32, sub * 16), topBitsAt(source, sub * 16, 2));
      expandCentred(code, 4, times(step, <i32>(low | (high << 4)) - 32), out + sub * 64);
    }
  }
}
