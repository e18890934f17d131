// The layout that Q4_0, Q4_1, Q5_0 and Q5_1 share: f16 step, f16 offset in the _1 types, 32 fifth bits
// in the 5-bit types, then 16 bytes with code j in the low nibble and code j + 16 in the high one.
import { loadHalf } from '../half';
import { blockOffset, blockScale, field } from '../search/grid';
import { codesAt, expand, expandCentred, gatherBits, moveBits } from './bits';

export function packNibbles(row: usize, out: usize, bits: i32, hasOffset: bool): void {
  store<u16>(out, field(blockScale, 0, row));
  if (hasOffset) store<u16>(out, field(blockOffset, 0, row), 2);
  const body = out + (hasOffset ? 4 : 2);
  if (bits === 5) {
    store<u16>(body, i8x16.bitmask(i16x8.shl(codesAt(0), 3)));
    store<u16>(body, i8x16.bitmask(i16x8.shl(codesAt(16), 3)), 2);
  }
  v128.store(body + (bits === 5 ? 4 : 0), gatherBits(0, 16, 0, 4));
}

/** 16 in each byte whose bit is set in the 16 bits at `address`. */
function fifthBits(address: usize): v128 {
  const pair = v128.load16_splat(address);
  const spread = i8x16.shuffle(pair, pair, 0, 0, 0, 0, 0, 0, 0, 0, 1, 1, 1, 1, 1, 1, 1, 1);
  const places = i8x16(1, 2, 4, 8, 16, 32, 64, -128, 1, 2, 4, 8, 16, 32, 64, -128);
  return v128.and(i8x16.eq(v128.and(spread, places), places), i8x16.splat(16));
}

export function decodeNibbles(source: usize, count: usize, out: usize, bits: i32, hasOffset: bool): void {
  for (const end = out + count * 4; out < end; out += 128) {
    const body = source + (hasOffset ? 4 : 2);
    const nibbles = body + (bits === 5 ? 4 : 0);
    let low = moveBits(v128.load(nibbles), 0, 4, 0);
    let high = moveBits(v128.load(nibbles), 4, 4, 0);
    if (bits === 5) {
      low = v128.or(low, fifthBits(body));
      high = v128.or(high, fifthBits(body + 2));
    }
    const step = loadHalf(source);
    if (hasOffset) {
      const minimum = f32x4.neg(loadHalf(source + 2));
      expand(low, step, minimum, out);
      expand(high, step, minimum, out + 64);
    } else {
      expandCentred(low, 1 << (bits - 1), step, out);
      expandCentred(high, 1 << (bits - 1), step, out + 64);
    }
    source = nibbles + 16;
  }
}
