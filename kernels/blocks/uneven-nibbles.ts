// 32 codes of IQ4_NL or IQ4_XS in 16 bytes: code j in the low nibble and code j + 16 in the high one.
import { nearestUneven, unevenLevels } from '../search/uneven';
import { zeros } from '../simd';
import { codesAt, expand, moveBits } from './bits';

/** The search rounds to whole bytes, counted from -128. */
export function packUneven(index: usize, out: usize): void {
  const low = nearestUneven(v128.xor(codesAt(index), i8x16.splat(-128)));
  v128.store(out, v128.or(low, i16x8.shl(nearestUneven(v128.xor(codesAt(index + 16), i8x16.splat(-128))), 4)));
}

export function expandUneven(source: usize, step: v128, out: usize): void {
  expand(unevenLevels(moveBits(v128.load(source), 0, 4, 0)), step, zeros(), out);
  expand(unevenLevels(moveBits(v128.load(source), 4, 4, 0)), step, zeros(), out + 64);
}
