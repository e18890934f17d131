// An f16 scale, the low bytes of 32 points, 32 bytes of signs, the points' two high bits, and 16 sub-scales.
import {
  decodeGridBlocks,
  packScale,
  packSubScales,
  packWidePoints,
  Signs,
  TWO_BIT_LEVELS,
  unpackScale,
  unpackSubScales,
  unpackWidePoints,
  useLayout,
} from '../lattice/block';
import { encodeGridBlocks } from '../lattice/fit';
import { useGrid } from '../lattice/lattice';
import { IQ2_S_POINTS } from '../lattice/points';

function use(): void {
  useGrid(IQ2_S_POINTS, 1024, 8, TWO_BIT_LEVELS);
  useLayout(16, 4, Signs.Free);
}

function pack(out: usize): void {
  packScale(out);
  packWidePoints(out + 2, out + 66, 2, out + 34);
  packSubScales(out + 74);
}

function unpack(source: usize): void {
  unpackScale(source);
  unpackWidePoints(source + 2, source + 66, 2, source + 34);
  unpackSubScales(source + 74);
}

export function encodeIQ2_S(source: usize, rows: usize, columns: usize, importance: usize, out: usize): void {
  use();
  encodeGridBlocks(source, rows, columns, importance, out, 82, 3.35, 0, 2, pack);
}

export function decodeIQ2_S(source: usize, count: usize, out: usize): void {
  use();
  decodeGridBlocks(source, count, out, 82, unpack);
}
