// The layout that Q4_K and Q5_K share: f16 step, f16 minimum, eight 6-bit scales and offsets in 12 bytes,
// 32 bytes of fifth bits in Q5_K, then each 64 codes as 32 low nibbles and 32 high ones.
import { loadHalf } from '../half';
import { blockOffset, blockScale, field, subOffsets, subScales } from '../search/grid';
import { expand, gatherBits, moveBits, packTopBits, times, topBitsAt } from './bits';

export function packKNibbles(row: usize, out: usize, bits: i32): void {
  store<u16>(out, field(blockScale, 0, row));
  store<u16>(out, field(blockOffset, 0, row), 2);
  for (let sub: usize = 0; sub < 4; sub++) {
    const lateScale = field(subScales, sub + 4, row);
    const lateOffset = field(subOffsets, sub + 4, row);
    store<u8>(out + sub, field(subScales, sub, row) | ((lateScale >> 4) << 6), 4);
    store<u8>(out + sub, field(subOffsets, sub, row) | ((lateOffset >> 4) << 6), 8);
    store<u8>(out + sub, (lateScale & 15) | (lateOffset << 4), 12);
  }
  if (bits === 5) packTopBits(4, out + 16);
  const nibbles = out + (bits === 5 ? 48 : 16);
  for (let at: usize = 0; at < 128; at += 16)
    v128.store(nibbles + at, gatherBits((at / 32) * 64 + (at % 32), 32, 0, 4));
}

/** A sub-block's scale (`which` 0) or offset (`which` 1). */
function sixBitField(block: usize, sub: usize, which: usize): i32 {
  const early = <i32>load<u8>(block + (sub % 4) + which * 4, 4);
  if (sub < 4) return early & 63;
  return ((<i32>load<u8>(block + sub, 8) >> (<i32>which * 4)) & 15) | ((early >> 6) << 4);
}

export function decodeKNibbles(source: usize, count: usize, out: usize, bits: i32): void {
  for (const end = out + count * 4; out < end; out += 1024) {
    const blockStep = loadHalf(source);
    const blockMinimum = loadHalf(source + 2);
    const nibbles = source + (bits === 5 ? 48 : 16);
    for (let sub: usize = 0; sub < 8; sub++) {
      const step = times(blockStep, sixBitField(source, sub, 0));
      const minimum = times(blockMinimum, sixBitField(source, sub, 1));
      for (let at = sub * 32; at < sub * 32 + 32; at += 16) {
        let code = moveBits(v128.load(nibbles + (sub / 2) * 32 + (at % 32)), <i32>(sub % 2) * 4, 4, 0);
        if (bits === 5) code = v128.or(code, topBitsAt(source + 16, at, 4));
        expand(code, step, minimum, out + at * 4);
      }
    }
    source = nibbles + 128;
  }
}
