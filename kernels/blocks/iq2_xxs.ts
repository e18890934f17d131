// An f16 scale, then for every 32 weights four points and a word of their signs and sub-scale.
import {
  decodeGridBlocks,
  packScale,
  pointAt,
  Signs,
  setPoint,
  setSignsAndScale,
  signsAndScale,
  TWO_BIT_LEVELS,
  unpackScale,
  useLayout,
} from '../lattice/block';
import { encodeGridBlocks } from '../lattice/fit';
import { useGrid } from '../lattice/lattice';
import { IQ2_XXS_POINTS } from '../lattice/points';

function use(): void {
  useGrid(IQ2_XXS_POINTS, 256, 8, TWO_BIT_LEVELS);
  useLayout(32, 4, Signs.Even);
}

function pack(out: usize): void {
  packScale(out);
  for (let group = 0; group < 32; group++) store<u8>(out + (group >> 2) * 8 + (group & 3), pointAt(group), 2);
  for (let sub = 0; sub < 8; sub++) store<u32>(out + sub * 8, signsAndScale(sub), 6);
}

function unpack(source: usize): void {
  unpackScale(source);
  for (let group = 0; group < 32; group++) setPoint(group, load<u8>(source + (group >> 2) * 8 + (group & 3), 2));
  for (let sub = 0; sub < 8; sub++) setSignsAndScale(sub, load<u32>(source + sub * 8, 6));
}

export function encodeIQ2_XXS(source: usize, rows: usize, columns: usize, importance: usize, out: usize): void {
  use();
  encodeGridBlocks(source, rows, columns, importance, out, 66, 3.1, 0, 3, pack);
}

export function decodeIQ2_XXS(source: usize, count: usize, out: usize): void {
  use();
  decodeGridBlocks(source, count, out, 66, unpack);
}
