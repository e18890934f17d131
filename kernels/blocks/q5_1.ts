import { fitBlock } from '../search/fit-block';
import { roundToLevels } from '../search/grid';
import { Levels } from '../search/sub-block';
import { planOpenings } from '../search/trial';
import { encodeBlocks } from './encode';
import { decodeNibbles, packNibbles } from './nibbles';

function fit(source: usize, stride: usize, importance: usize): void {
  fitBlock(source, stride, importance, 5, Levels.FromAnywhere);
}

function round(source: usize, row: usize): void {
  roundToLevels(source, row, 32, 32, 5);
}

function pack(row: usize, out: usize): void {
  packNibbles(row, out, 5, true);
}

export function encodeQ5_1(source: usize, rows: usize, columns: usize, importance: usize, out: usize): void {
  planOpenings(importance ? 8 : 4, -1, 0.5, 5, Levels.FromAnywhere);
  encodeBlocks(source, rows, columns, importance, out, 32, 24, fit, round, pack);
}

export function decodeQ5_1(source: usize, count: usize, out: usize): void {
  decodeNibbles(source, count, out, 5, true);
}
