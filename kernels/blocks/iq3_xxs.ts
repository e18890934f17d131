// An f16 scale, 64 points, then for every 32 weights a word of their signs and sub-scale.
import {
  decodeGridBlocks,
  packScale,
  pointAt,
  Signs,
  setPoint,
  setSignsAndScale,
  signsAndScale,
  unpackScale,
  useLayout,
} from '../lattice/block';
import { encodeGridBlocks } from '../lattice/fit';
import { useGrid } from '../lattice/lattice';
import { IQ3_XXS_POINTS } from '../lattice/points';

const LEVELS = memory.data<f32>([1, 3, 5, 7, 9, 11, 13, 15.5]);

function use(): void {
  useGrid(IQ3_XXS_POINTS, 256, 4, LEVELS);
  useLayout(32, 4, Signs.Even);
}

function pack(out: usize): void {
  packScale(out);
  for (let group = 0; group < 64; group++) store<u8>(out + group, pointAt(group), 2);
  for (let sub = 0; sub < 8; sub++) store<u32>(out + sub * 4, signsAndScale(sub), 66);
}

function unpack(source: usize): void {
  unpackScale(source);
  for (let group = 0; group < 64; group++) setPoint(group, load<u8>(source + group, 2));
  for (let sub = 0; sub < 8; sub++) setSignsAndScale(sub, load<u32>(source + sub * 4, 66));
}

export function encodeIQ3_XXS(source: usize, rows: usize, columns: usize, importance: usize, out: usize): void {
  use();
  encodeGridBlocks(source, rows, columns, importance, out, 98, 7.6, 0, 3, pack);
}

export function decodeIQ3_XXS(source: usize, count: usize, out: usize): void {
  use();
  decodeGridBlocks(source, count, out, 98, unpack);
}
