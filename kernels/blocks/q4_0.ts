import { fitBlock } from '../search/fit-block';
import { roundToLevels } from '../search/grid';
import { Levels } from '../search/sub-block';
import { planOpenings } from '../search/trial';
import { encodeBlocks } from './encode';
import { decodeNibbles, packNibbles } from './nibbles';

function fit(source: usize, stride: usize, importance: usize): void {
  fitBlock(source, stride, importance, 4, Levels.Symmetric);
}

function round(source: usize, row: usize): void {
  roundToLevels(source, row, 32, 32, 4);
}

function pack(row: usize, out: usize): void {
  packNibbles(row, out, 4, false);
}

export function encodeQ4_0(source: usize, rows: usize, columns: usize, importance: usize, out: usize): void {
  planOpenings(4, -1, 1.3, 4, Levels.Symmetric);
  encodeBlocks(source, rows, columns, importance, out, 32, 18, fit, round, pack);
}

export function decodeQ4_0(source: usize, count: usize, out: usize): void {
  decodeNibbles(source, count, out, 4, false);
}
