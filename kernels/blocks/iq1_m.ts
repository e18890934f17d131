// The low bytes of 32 points, a nibble for each with its three high bits and its shift, then four words of
// four sub-scales and one nibble of the f16 scale.
import {
  decodeGridBlocks,
  halfScale,
  ONE_BIT_LEVELS,
  pointAt,
  Signs,
  setPoint,
  setSigns,
  setSubScale,
  signsAt,
  subScaleAt,
  useLayout,
} from '../lattice/block';
import { encodeGridBlocks } from '../lattice/fit';
import { useGrid } from '../lattice/lattice';
import { IQ1_POINTS } from '../lattice/points';

function use(): void {
  useGrid(IQ1_POINTS, 2048, 8, ONE_BIT_LEVELS);
  useLayout(16, 3, Signs.Shifted);
}

function pack(out: usize): void {
  memory.fill(out + 32, 0, 16);
  for (let group = 0; group < 32; group++) {
    const nibble = (pointAt(group) >> 8) | (signsAt(group) << 3);
    store<u8>(out + group, pointAt(group));
    store<u8>(out + (group >> 1), <i32>load<u8>(out + (group >> 1), 32) | (nibble << ((group & 1) * 4)), 32);
  }
  for (let quarter = 0; quarter < 4; quarter++) {
    let word = (<i32>load<u16>(halfScale) >> (quarter * 4)) << 12;
    for (let at = 0; at < 4; at++) word |= subScaleAt(quarter * 4 + at) << (3 * at);
    store<u16>(out + quarter * 2, word, 48);
  }
}

function unpack(source: usize): void {
  for (let group = 0; group < 32; group++) {
    const nibble = (<i32>load<u8>(source + (group >> 1), 32) >> ((group & 1) * 4)) & 15;
    setPoint(group, <i32>load<u8>(source + group) | ((nibble & 7) << 8));
    setSigns(group, nibble >> 3);
  }
  let scale = 0;
  for (let quarter = 0; quarter < 4; quarter++) {
    const word = <i32>load<u16>(source + quarter * 2, 48);
    scale |= (word >> 12) << (quarter * 4);
    for (let at = 0; at < 4; at++) setSubScale(quarter * 4 + at, (word >> (3 * at)) & 7);
  }
  store<u16>(halfScale, scale);
}

export function encodeIQ1_M(source: usize, rows: usize, columns: usize, importance: usize, out: usize): void {
  use();
  encodeGridBlocks(source, rows, columns, importance, out, 56, 0.75, 8, 2, pack);
}

export function decodeIQ1_M(source: usize, count: usize, out: usize): void {
  use();
  decodeGridBlocks(source, count, out, 56, unpack);
}
