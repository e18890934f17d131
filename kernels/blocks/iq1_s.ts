// An f16 scale, the low bytes of 32 points, then for every 32 weights a word of four times three high bits,
// the sub-scale and the shift.
import {
  decodeGridBlocks,
  ONE_BIT_LEVELS,
  packScale,
  pointAt,
  Signs,
  setPoint,
  setSigns,
  setSubScale,
  signsAt,
  subScaleAt,
  unpackScale,
  useLayout,
} from '../lattice/block';
import { encodeGridBlocks } from '../lattice/fit';
import { useGrid } from '../lattice/lattice';
import { IQ1_POINTS } from '../lattice/points';

function use(): void {
  useGrid(IQ1_POINTS, 2048, 8, ONE_BIT_LEVELS);
  useLayout(32, 3, Signs.Shifted);
}

function pack(out: usize): void {
  packScale(out);
  for (let sub = 0; sub < 8; sub++) {
    let word = (subScaleAt(sub) << 12) | (signsAt(sub * 4) << 15);
    for (let at = 0; at < 4; at++) {
      store<u8>(out + sub * 4 + at, pointAt(sub * 4 + at), 2);
      word |= (pointAt(sub * 4 + at) >> 8) << (3 * at);
    }
    store<u16>(out + sub * 2, word, 34);
  }
}

function unpack(source: usize): void {
  unpackScale(source);
  for (let group = 0; group < 32; group++) {
    const word = <i32>load<u16>(source + (group >> 2) * 2, 34);
    setPoint(group, <i32>load<u8>(source + group, 2) | (((word >> (3 * (group & 3))) & 7) << 8));
    setSigns(group, word >> 15);
    setSubScale(group >> 2, (word >> 12) & 7);
  }
}

export function encodeIQ1_S(source: usize, rows: usize, columns: usize, importance: usize, out: usize): void {
  use();
  encodeGridBlocks(source, rows, columns, importance, out, 50, 0.75, 32, 2, pack);
}

export function decodeIQ1_S(source: usize, count: usize, out: usize): void {
  use();
  decodeGridBlocks(source, count, out, 50, unpack);
}
