// 64 bytes of two-bit codes, laid out as in the K-quants, then an f16 step.
import { loadHalf } from '../half';
import { fitTernary } from '../search/ternary';
import { expandCentred, packTwoBitFields, twoBitFieldsAt } from './bits';

export function encodeTQ2_0(source: usize, rows: usize, columns: usize, _importance: usize, out: usize): void {
  for (const end = source + rows * columns * 4; source < end; source += 1024, out += 66) {
    store<u16>(out, fitTernary(source), 64);
    packTwoBitFields(0, out);
  }
}

export function decodeTQ2_0(source: usize, count: usize, out: usize): void {
  for (const end = out + count * 4; out < end; out += 1024, source += 66) {
    for (let at: usize = 0; at < 256; at += 16)
      expandCentred(twoBitFieldsAt(source, at), 1, loadHalf(source + 64), out + at * 4);
  }
}
