// One weight at a time, straight from the layouts: the plain twin that the kernels are held against.
const half = (block: DataView, at: number) => block.getFloat16(at, true);
const bits = (block: DataView, at: number, from: number, width: number) =>
  (block.getUint8(at) >> from) & ((1 << width) - 1);
const nibble = (block: DataView, at: number, i: number) => bits(block, at + (i % 16), i < 16 ? 0 : 4, 4);
const fiveBits = (block: DataView, at: number, i: number) =>
  nibble(block, at + 4, i) + 16 * bits(block, at + (i >> 3), i % 8, 1);
const pair = (block: DataView, at: number, i: number) =>
  bits(block, at + 32 * (i >> 7) + (i % 32), 2 * ((i % 128) >> 5), 2);
const f32 = Math.fround;

function kNibbles(block: DataView, i: number, nibblesAt: number, top: number): number {
  const sub = i >> 5;
  const sixBits = (row: number) =>
    sub < 4
      ? bits(block, 4 + 4 * row + sub, 0, 6)
      : bits(block, 8 + sub, 4 * row, 4) + 16 * bits(block, 4 * row + sub, 6, 2);
  const code = bits(block, nibblesAt + 32 * (i >> 6) + (i % 32), 4 * (sub % 2), 4) + 16 * top;
  return f32(half(block, 0) * sixBits(0) * code) - half(block, 2) * sixBits(1);
}

const LAYOUTS: Record<string, [number, number, (block: DataView, i: number) => number]> = {
  F32: [1, 4, (block) => block.getFloat32(0, true)],
  F16: [1, 2, (block) => half(block, 0)],
  BF16: [1, 2, (block) => new Float32Array(Uint32Array.of(block.getUint16(0, true) << 16).buffer)[0] as number],
  Q8_0: [32, 34, (block, i) => half(block, 0) * block.getInt8(2 + i)],
  Q4_0: [32, 18, (block, i) => half(block, 0) * (nibble(block, 2, i) - 8)],
  Q4_1: [32, 20, (block, i) => half(block, 0) * nibble(block, 4, i) + half(block, 2)],
  Q5_0: [32, 22, (block, i) => half(block, 0) * (fiveBits(block, 2, i) - 16)],
  Q5_1: [32, 24, (block, i) => half(block, 0) * fiveBits(block, 4, i) + half(block, 2)],
  Q2_K: [
    256,
    84,
    (block, i) =>
      half(block, 80) * bits(block, i >> 4, 0, 4) * pair(block, 16, i) - half(block, 82) * bits(block, i >> 4, 4, 4),
  ],
  Q3_K: [
    256,
    110,
    (block, i) => {
      const sub = i >> 4;
      const scale =
        bits(block, 96 + (sub % 8), 4 * (sub >> 3), 4) + 16 * bits(block, 104 + (sub % 4), 2 * (sub >> 2), 2);
      return half(block, 108) * (scale - 32) * (pair(block, 32, i) - (bits(block, i % 32, i >> 5, 1) ? 0 : 4));
    },
  ],
  Q4_K: [256, 144, (block, i) => kNibbles(block, i, 16, 0)],
  Q5_K: [256, 176, (block, i) => kNibbles(block, i, 48, bits(block, 16 + (i % 32), i >> 5, 1))],
  Q6_K: [
    256,
    210,
    (block, i) => {
      const code = bits(block, 64 * (i >> 7) + (i % 64), 4 * ((i % 128) >> 6), 4) + 16 * pair(block, 128, i);
      return half(block, 208) * block.getInt8(192 + (i >> 4)) * (code - 32);
    },
  ],
};

export function referenceBytes(type: string, count: number): number {
  const [size, length] = LAYOUTS[type] ?? [1, 0];
  return (count / size) * length;
}

export function referenceDecode(type: string, bytes: Uint8Array): Float32Array {
  const layout = LAYOUTS[type];
  if (!layout) throw new Error(`no reference decoder for ${type}`);
  const [size, length, weight] = layout;
  const values = new Float32Array((bytes.length / length) * size);
  for (let index = 0; index < bytes.length / length; index++) {
    const block = new DataView(bytes.buffer, bytes.byteOffset + index * length, length);
    for (let i = 0; i < size; i++) values[index * size + i] = weight(block, i);
  }
  return values;
}

/** RMS distance over the original's RMS, optionally with a weight for each column. */
export function relativeError(
  original: ArrayLike<number>,
  decoded: ArrayLike<number>,
  weights: ArrayLike<number> = [1],
): number {
  let [energy, error] = [0, 0];
  for (let at = 0; at < original.length; at++) {
    const [value = 0, other = Number.NaN, weight = 0] = [original[at], decoded[at], weights[at % weights.length]];
    energy += weight * value ** 2;
    error += weight * (value - other) ** 2;
  }
  return Math.sqrt(error / energy);
}
