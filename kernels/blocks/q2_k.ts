// 16 bytes of a 4-bit scale and offset each, 64 bytes of codes, f16 step, f16 minimum.
import { loadHalf } from '../half';
import { fitSuperBlock } from '../search/fit-super-block';
import { blockOffset, blockScale, field, roundToLevels, subOffsets, subScales } from '../search/grid';
import { Levels } from '../search/sub-block';
import { planOpenings } from '../search/trial';
import { expand, packTwoBitFields, times, twoBitFieldsAt } from './bits';
import { encodeBlocks } from './encode';

function fit(source: usize, stride: usize, importance: usize): void {
  fitSuperBlock(source, stride, importance, 16, 2, Levels.FromBelowZero, 4, true);
}

function round(source: usize, row: usize): void {
  roundToLevels(source, row, 256, 16, 2);
}

function pack(row: usize, out: usize): void {
  for (let sub: usize = 0; sub < 16; sub++) {
    store<u8>(out + sub, field(subScales, sub, row) | (field(subOffsets, sub, row) << 4));
  }
  packTwoBitFields(0, out + 16);
  store<u16>(out, field(blockScale, 0, row), 80);
  store<u16>(out, field(blockOffset, 0, row), 82);
}

export function encodeQ2_K(source: usize, rows: usize, columns: usize, importance: usize, out: usize): void {
  planOpenings(5, -0.3, 1, 2, Levels.FromBelowZero);
  encodeBlocks(source, rows, columns, importance, out, 256, 84, fit, round, pack);
}

export function decodeQ2_K(source: usize, count: usize, out: usize): void {
  for (const end = out + count * 4; out < end; out += 1024, source += 84) {
    const step = loadHalf(source + 80);
    const minimum = loadHalf(source + 82);
    for (let sub: usize = 0; sub < 16; sub++) {
      const both = <i32>load<u8>(source + sub);
      expand(twoBitFieldsAt(source + 16, sub * 16), times(step, both & 15), times(minimum, both >> 4), out + sub * 64);
    }
  }
}
