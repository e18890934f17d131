import { fitBlock } from '../search/fit-block';
import { roundToLevels } from '../search/grid';
import { Levels } from '../search/sub-block';
import { planOpenings } from '../search/trial';
import { encodeBlocks } from './encode';
import { decodeNibbles, packNibbles } from './nibbles';

function fit(source: usize, stride: usize, importance: usize): void {
  fitBlock(source, stride, importance, 4, Levels.FromAnywhere);
}

function round(source: usize, row: usize): void {
  roundToLevels(source, row, 32, 32, 4);
}

function pack(row: usize, out: usize): void {
  packNibbles(row, out, 4, true);
}

export function encodeQ4_1(source: usize, rows: usize, columns: usize, importance: usize, out: usize): void {
  planOpenings(importance ? 8 : 4, -0.6, 0.6, 4, Levels.FromAnywhere);
  encodeBlocks(source, rows, columns, importance, out, 32, 20, fit, round, pack);
}

export function decodeQ4_1(source: usize, count: usize, out: usize): void {
  decodeNibbles(source, count, out, 4, true);
}
