// An f16 scale, 32 words of a 9-bit point and seven signs, and 16 sub-scales.
import {
  decodeGridBlocks,
  packScale,
  packSubScales,
  pointAt,
  Signs,
  setPoint,
  setSevenSigns,
  signsAt,
  TWO_BIT_LEVELS,
  unpackScale,
  unpackSubScales,
  useLayout,
} from '../lattice/block';
import { encodeGridBlocks } from '../lattice/fit';
import { useGrid } from '../lattice/lattice';
import { IQ2_XS_POINTS } from '../lattice/points';

function use(): void {
  useGrid(IQ2_XS_POINTS, 512, 8, TWO_BIT_LEVELS);
  useLayout(16, 4, Signs.Even);
}

function pack(out: usize): void {
  packScale(out);
  for (let group = 0; group < 32; group++) store<u16>(out + group * 2, pointAt(group) | (signsAt(group) << 9), 2);
  packSubScales(out + 66);
}

function unpack(source: usize): void {
  unpackScale(source);
  for (let group = 0; group < 32; group++) {
    const word = <i32>load<u16>(source + group * 2, 2);
    setPoint(group, word & 511);
    setSevenSigns(group, word >> 9);
  }
  unpackSubScales(source + 66);
}

export function encodeIQ2_XS(source: usize, rows: usize, columns: usize, importance: usize, out: usize): void {
  use();
  encodeGridBlocks(source, rows, columns, importance, out, 74, 3.2, 0, 3, pack);
}

export function decodeIQ2_XS(source: usize, count: usize, out: usize): void {
  use();
  decodeGridBlocks(source, count, out, 74, unpack);
}
