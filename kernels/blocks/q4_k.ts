import { fitSuperBlock } from '../search/fit-super-block';
import { roundToLevels } from '../search/grid';
import { Levels } from '../search/sub-block';
import { planOpenings } from '../search/trial';
import { encodeBlocks } from './encode';
import { decodeKNibbles, packKNibbles } from './k-nibbles';

function fit(source: usize, stride: usize, importance: usize): void {
  fitSuperBlock(source, stride, importance, 32, 4, Levels.FromBelowZero, 6, true);
}

function round(source: usize, row: usize): void {
  roundToLevels(source, row, 256, 32, 4);
}

function pack(row: usize, out: usize): void {
  packKNibbles(row, out, 4);
}

export function encodeQ4_K(source: usize, rows: usize, columns: usize, importance: usize, out: usize): void {
  planOpenings(8, -0.6, 0.6, 4, Levels.FromBelowZero);
  encodeBlocks(source, rows, columns, importance, out, 256, 144, fit, round, pack);
}

export function decodeQ4_K(source: usize, count: usize, out: usize): void {
  decodeKNibbles(source, count, out, 4);
}
