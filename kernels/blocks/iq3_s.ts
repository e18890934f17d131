// An f16 scale, the low bytes of 64 points, their high bits, 32 bytes of signs, and 8 sub-scales.
import {
  decodeGridBlocks,
  packScale,
  packSubScales,
  packWidePoints,
  Signs,
  unpackScale,
  unpackSubScales,
  unpackWidePoints,
  useLayout,
} from '../lattice/block';
import { encodeGridBlocks } from '../lattice/fit';
import { useGrid } from '../lattice/lattice';
import { IQ3_S_POINTS } from '../lattice/points';

const LEVELS = memory.data<f32>([1, 3, 5, 7, 9, 11, 13, 15]);

function use(): void {
  useGrid(IQ3_S_POINTS, 512, 4, LEVELS);
  useLayout(32, 4, Signs.Free);
}

function pack(out: usize): void {
  packScale(out);
  packWidePoints(out + 2, out + 66, 1, out + 74);
  packSubScales(out + 106);
}

function unpack(source: usize): void {
  unpackScale(source);
  unpackWidePoints(source + 2, source + 66, 1, source + 74);
  unpackSubScales(source + 106);
}

export function encodeIQ3_S(source: usize, rows: usize, columns: usize, importance: usize, out: usize): void {
  use();
  encodeGridBlocks(source, rows, columns, importance, out, 110, 7.6, 0, 2, pack);
}

export function decodeIQ3_S(source: usize, count: usize, out: usize): void {
  use();
  decodeGridBlocks(source, count, out, 110, unpack);
}
