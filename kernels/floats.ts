// Conversions between float widths. They work in runs of 8, so buffers need that much slack.
import { fromHalves, toHalves } from './half';
import { zeros } from './simd';

export function decodeF32(source: usize, count: usize, out: usize): void {
  memory.copy(out, source, count * 4);
}

export function encodeF32(source: usize, rows: usize, columns: usize, _importance: usize, out: usize): void {
  memory.copy(out, source, rows * columns * 4);
}

export function decodeF16(source: usize, count: usize, out: usize): void {
  for (let at: usize = 0; at < count; at += 4) {
    v128.store(out + at * 4, fromHalves(v128.load16x4_u(source + at * 2)));
  }
}

export function encodeF16(source: usize, rows: usize, columns: usize, _importance: usize, out: usize): void {
  for (let at: usize = 0; at < rows * columns; at += 8) {
    const low = toHalves(v128.load(source + at * 4));
    v128.store(out + at * 2, i16x8.narrow_i32x4_u(low, toHalves(v128.load(source + at * 4, 16))));
  }
}

export function decodeBF16(source: usize, count: usize, out: usize): void {
  for (let at: usize = 0; at < count; at += 8) {
    const packed = v128.load(source + at * 2);
    v128.store(out + at * 4, i16x8.shuffle(zeros(), packed, 0, 8, 1, 9, 2, 10, 3, 11));
    v128.store(out + at * 4, i16x8.shuffle(zeros(), packed, 4, 12, 5, 13, 6, 14, 7, 15), 16);
  }
}

function toBrainFloats(values: v128): v128 {
  const odd = v128.and(i32x4.shr_u(values, 16), i32x4.splat(1));
  return i32x4.shr_u(i32x4.add(i32x4.add(values, i32x4.splat(0x7fff)), odd), 16);
}

export function encodeBF16(source: usize, rows: usize, columns: usize, _importance: usize, out: usize): void {
  for (let at: usize = 0; at < rows * columns; at += 8) {
    const low = toBrainFloats(v128.load(source + at * 4));
    v128.store(out + at * 2, i16x8.narrow_i32x4_u(low, toBrainFloats(v128.load(source + at * 4, 16))));
  }
}
