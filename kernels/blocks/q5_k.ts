import { fitSuperBlock } from '../search/fit-super-block';
import { roundToLevels } from '../search/grid';
import { Levels } from '../search/sub-block';
import { planOpenings } from '../search/trial';
import { encodeBlocks } from './encode';
import { decodeKNibbles, packKNibbles } from './k-nibbles';

function fit(source: usize, stride: usize, importance: usize): void {
  fitSuperBlock(source, stride, importance, 32, 5, Levels.FromBelowZero, 6, true);
}

function round(source: usize, row: usize): void {
  roundToLevels(source, row, 256, 32, 5);
}

function pack(row: usize, out: usize): void {
  packKNibbles(row, out, 5);
}

export function encodeQ5_K(source: usize, rows: usize, columns: usize, importance: usize, out: usize): void {
  planOpenings(8, -1, 0.5, 5, Levels.FromBelowZero);
  encodeBlocks(source, rows, columns, importance, out, 256, 176, fit, round, pack);
}

export function decodeQ5_K(source: usize, count: usize, out: usize): void {
  decodeKNibbles(source, count, out, 5);
}
