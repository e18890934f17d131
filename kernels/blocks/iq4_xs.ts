// An f16 step, eight 6-bit scales plus 32 (2 bytes of high pairs, then 4 of low nibbles), and 256 codes.
import { loadHalf } from '../half';
import { fitSuperBlock } from '../search/fit-super-block';
import { blockScale, field, Kept, roundToLevels, subScales } from '../search/grid';
import { Levels } from '../search/sub-block';
import { planOpenings } from '../search/trial';
import { times } from './bits';
import { encodeBlocks } from './encode';
import { expandUneven, packUneven } from './uneven-nibbles';

function fit(source: usize, stride: usize, importance: usize): void {
  fitSuperBlock(source, stride, importance, 32, 8, Levels.Uneven, 6, true);
}

function round(source: usize, row: usize): void {
  roundToLevels(source, row, 256, 32, 8, Kept.Uneven);
}

function pack(row: usize, out: usize): void {
  let low: u32 = 0;
  let high: u32 = 0;
  for (let sub: u32 = 0; sub < 8; sub++) {
    const scale = <u32>(field(subScales, sub, row) + 32);
    low |= (scale & 15) << (sub * 4);
    high |= (scale >> 4) << (sub * 2);
    packUneven(sub * 32, out + 8 + sub * 16);
  }
  store<u16>(out, field(blockScale, 0, row));
  store<u16>(out, high, 2);
  store<u32>(out, low, 4);
}

export function encodeIQ4_XS(source: usize, rows: usize, columns: usize, importance: usize, out: usize): void {
  planOpenings(20, -30, 12, 8, Levels.Uneven);
  encodeBlocks(source, rows, columns, importance, out, 256, 136, fit, round, pack);
}

export function decodeIQ4_XS(source: usize, count: usize, out: usize): void {
  for (const end = out + count * 4; out < end; out += 1024, source += 136) {
    for (let sub: u32 = 0; sub < 8; sub++) {
      const scale = ((load<u32>(source, 4) >> (sub * 4)) & 15) | (((<u32>load<u16>(source, 2) >> (sub * 2)) & 3) << 4);
      expandUneven(source + 8 + sub * 16, times(loadHalf(source), <i32>scale - 32), out + sub * 128);
    }
  }
}
