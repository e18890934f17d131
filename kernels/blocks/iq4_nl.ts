// An f16 step, then 32 codes.
import { loadHalf } from '../half';
import { fitBlock } from '../search/fit-block';
import { blockScale, field, Kept, roundToLevels } from '../search/grid';
import { Levels } from '../search/sub-block';
import { planOpenings } from '../search/trial';
import { encodeBlocks } from './encode';
import { expandUneven, packUneven } from './uneven-nibbles';

function fit(source: usize, stride: usize, importance: usize): void {
  fitBlock(source, stride, importance, 8, Levels.Uneven);
}

function round(source: usize, row: usize): void {
  roundToLevels(source, row, 32, 32, 8, Kept.Uneven);
}

function pack(row: usize, out: usize): void {
  store<u16>(out, field(blockScale, 0, row));
  packUneven(0, out + 2);
}

export function encodeIQ4_NL(source: usize, rows: usize, columns: usize, importance: usize, out: usize): void {
  planOpenings(20, -30, 12, 8, Levels.Uneven);
  encodeBlocks(source, rows, columns, importance, out, 32, 18, fit, round, pack);
}

export function decodeIQ4_NL(source: usize, count: usize, out: usize): void {
  for (const end = out + count * 4; out < end; out += 128, source += 18)
    expandUneven(source + 2, loadHalf(source), out);
}
