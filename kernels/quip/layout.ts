// Codes in a file. Sixteen rows make a band, whose words each hold two rows of two codes; the band's words are then cut
// into sixteen rows again, and a residual's follow them in each.
import { mulAdd, splat } from '../simd';
import { bits, valuesOf } from './codes';

function wordAt(band: usize, columns: usize, row: usize, group: usize): usize {
  const word = ((group >> 3) * 8 + (row >> 1)) * 4 + ((group >> 1) & 3);
  return band + word * 8 + (bits === 2 ? 0 : ((word * 32) / columns) * (columns / 8) * (bits - 2));
}

function putIndex(word: usize, slot: u32, index: u32): void {
  let signs = ((index & 0xf0) << 12) | (index & 15);
  signs = (signs | (signs << 6)) & 0x03030303;
  signs = (signs | (signs << 3)) & 0x11111111;
  store<u8>(word + slot, index >> 8);
  store<u32>(word, (load<u32>(word, 4) & ~(0x11111111 << slot)) | (signs << slot), 4);
}

function indexAt(word: usize, slot: u32): u32 {
  let signs = (load<u32>(word, 4) >> slot) & 0x11111111;
  signs = (signs | (signs >> 3)) & 0x03030303;
  signs = (signs | (signs >> 6)) & 0x000f000f;
  return ((<u32>load<u8>(word + slot)) << 8) | ((signs | (signs >> 12)) & 255);
}

function slotOf(row: usize, group: usize): u32 {
  return <u32>((row & 1) + 2 * (group & 1));
}

/** `rows` is a multiple of 16. */
export function packQuip(codes: usize, rows: usize, columns: usize, out: usize): void {
  const rowBytes = (columns / 8) * bits;
  for (let row: usize = 0; row < rows; row++) {
    for (let group: usize = 0; group < columns / 8; group++, codes += 4) {
      const code = load<u32>(codes);
      const word = wordAt(out + (row & ~15) * rowBytes, columns, row & 15, group);
      putIndex(word, slotOf(row, group), code >> 16);
      if (bits === 3) store<u8>(out + row * rowBytes + columns / 4 + group, code);
      if (bits === 4) putIndex(word + columns / 4, slotOf(row, group), code & 65535);
    }
  }
}

/** Adds to `out` the values of one row of whole bands, times `factor`. */
export function addQuipRow(source: usize, row: usize, columns: usize, factor: f32, out: usize): void {
  const rowBytes = (columns / 8) * bits;
  for (let group: usize = 0; group < columns / 8; group++, out += 32) {
    const word = wordAt(source + (row & ~15) * rowBytes, columns, row & 15, group);
    let code = indexAt(word, slotOf(row, group)) << 16;
    if (bits === 3) code |= load<u8>(source + row * rowBytes + columns / 4 + group);
    if (bits === 4) code |= indexAt(word + columns / 4, slotOf(row, group));
    v128.store(out, mulAdd(valuesOf(code, 0), splat(factor), v128.load(out)));
    v128.store(out, mulAdd(valuesOf(code, 16), splat(factor), v128.load(out, 16)), 16);
  }
}
