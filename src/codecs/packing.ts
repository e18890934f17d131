// Where the bits of each code lie, for every packed format. One table-driven kernel moves them all.
import { range } from '../runtime/sizes.ts';
import type { Kernels } from './kernels.ts';

/**
 * - `stream`: codes follow each other from the lowest bit up.
 * - `highFirst`: two nibbles a byte, the first one high.
 * - `awq`: eight nibbles a word, even codes in its low half.
 * - `padded`: as many codes as fit a 32-bit word, the rest of it unused.
 * - `sdnq`: see `sdnqFields`. `sdnqWide` is its 1-bit form with each byte stored in eight.
 */
export interface Packing {
  order: 'stream' | 'highFirst' | 'awq' | 'padded' | 'sdnq' | 'sdnqWide';
  bits: number;
}

/** `width` bits of a code, from its bit `from`. A piece without a code is unused space. */
type Piece = [code: number, from: number, width: number];

/** SDNQ's runs, in order of their bits: each word starts with a whole code, and the last codes fill the gaps. */
function sdnqPieces(bits: number): Piece[] {
  const words = (count: number, rest: (word: number) => Piece[]) =>
    range(count).flatMap((word): Piece[] => [[word, 0, bits], ...rest(word)]);
  const spread = (first: number, count: number, from: number, width: number) =>
    range(count).map((at): Piece => [first + at, from, width]);
  const unit = bits > 8 ? 2 : 1;
  switch (bits) {
    case 3:
      return words(3, (word) => [[word + 3, 0, 3], ...(word < 2 ? spread(6 + word, 1, 0, 2) : spread(6, 2, 2, 1))]);
    case 5:
    case 10:
      return words(5, (word) =>
        word < 3
          ? [[5 + word, 0, 3 * unit]]
          : [
              [2 + word, 3 * unit, 2 * unit],
              [7, (7 - word) * unit, unit],
            ],
      );
    case 6:
    case 12:
      return words(3, (word) => [[3, (4 - 2 * word) * unit, 2 * unit]]);
    case 7:
    case 14:
      return words(7, (word) => [[7, (6 - word) * unit, unit]]);
    case 9:
      return [...words(8, (word) => [[8 + word, 0, 7]]), ...spread(8, 8, 7, 2)];
    case 11:
      return [
        ...words(8, (word) => [[8 + word, 0, 5]]),
        ...range(3).flatMap((word): Piece[] => [
          [8 + word, 5, 6],
          [11 + word, 5, 6],
          ...(word < 2 ? spread(14 + word, 1, 5, 4) : spread(14, 2, 9, 2)),
        ]),
      ];
    case 13:
      return words(13, (word) => (word < 12 ? [[13 + (word % 3), 3 * Math.floor(word / 3), 3]] : spread(13, 3, 12, 1)));
    case 15:
      return words(15, (word) => [[15, 14 - word, 1]]);
    default:
      return streamPieces(bits);
  }
}

function streamPieces(bits: number): Piece[] {
  const count = [1, 2, 4, 8].find((codes) => (codes * bits) % 8 === 0) as number;
  return range(count).map((code) => [code, 0, bits]);
}

function piecesOf({ order, bits }: Packing): Piece[] {
  if (order === 'sdnq') return sdnqPieces(bits);
  const codes = {
    highFirst: [1, 0],
    awq: [0, 2, 4, 6, 1, 3, 5, 7],
    padded: range(Math.floor(32 / bits)),
    sdnqWide: range(8),
  };
  return order === 'stream' ? streamPieces(bits) : codes[order].map((code) => [code, 0, bits]);
}

/** The smallest unit that a packing repeats. */
export interface Run {
  codes: number;
  bytes: number;
  /** As kernels/codes.ts reads it. */
  layout: Uint32Array;
  /** Where eight codes fill at most one word: their bytes, and tables that move each code's or byte's bits. */
  eights: { bytes: number; toBytes: Uint8Array; toCodes: Uint8Array } | undefined;
}

function eightsOf(fields: number[][], codes: number, bytes: number): Run['eights'] {
  const [toBytes, toCodes] = [new Uint8Array(8 * 256 * 8), new Uint8Array(8 * 256 * 8)];
  const move = (table: Uint8Array, from: number, down: number, to: number, up: number, mask: number) => {
    for (let value = 0, at = from * 2048 + to; value < 256; value++, at += 8)
      table[at] = (table[at] as number) | (((value >> down) & mask) << up);
  };
  for (const run of range(8 / codes)) {
    for (const [byte = 0, shift = 0, code = 0, from = 0, mask = 0] of fields) {
      move(toBytes, run * codes + code, from, run * bytes + byte, shift, mask);
      move(toCodes, run * bytes + byte, shift, run * codes + code, from, mask);
    }
  }
  return { bytes: (8 / codes) * bytes, toBytes, toCodes };
}

const runs = new Map<string, Run>();

export function runOf(packing: Packing): Run {
  return runs.getOrInsertComputed(`${packing.order}${packing.bits}`, () => {
    const pieces = piecesOf(packing);
    const fields: number[][] = [];
    let position = 0;
    for (const [code, start, width] of pieces) {
      for (let from = start; from < start + width;) {
        const taken = Math.min(start + width - from, 8 - (position % 8));
        fields.push([position >> 3, position % 8, code, from, 2 ** taken - 1]);
        position += taken;
        from += taken;
      }
    }
    const codes = Math.max(...pieces.map(([code]) => code)) + 1;
    const bytes = packing.order === 'padded' ? 4 : packing.order === 'sdnqWide' ? 8 : position / 8;
    const eights = packing.bits < 8 && 8 % codes === 0 && bytes <= codes ? eightsOf(fields, codes, bytes) : undefined;
    return { codes, bytes, eights, layout: Uint32Array.of(bytes, codes, fields.length, ...fields.flat()) };
  });
}

export function packedBytes(packing: Packing, count: number): number {
  const { codes, bytes } = runOf(packing);
  return Math.ceil(count / codes) * bytes;
}

const isInOrder = ({ order }: Packing) => order === 'stream' || order === 'sdnq';

/** `count` 32-bit codes, a whole number of runs, into packed bytes. */
export function pack(kernels: Kernels, packing: Packing, codes: number, count: number, out: number): void {
  using _ = kernels.scope();
  const run = runOf(packing);
  if (isInOrder(packing) && packing.bits === 8) kernels.exports.packBytes(codes, count, out);
  else if (isInOrder(packing) && packing.bits === 4) kernels.exports.packLowNibbleFirst(codes, count, out);
  else if (run.eights)
    kernels.exports.packEights(codes, count, run.eights.bytes, kernels.store(run.eights.toBytes), out);
  else kernels.exports.packFields(codes, count / run.codes, kernels.store(run.layout), out);
}

/** The reverse of `pack`. It may write up to a run past `count`. */
export function unpack(kernels: Kernels, packing: Packing, source: number, count: number, codes: number): void {
  using _ = kernels.scope();
  const run = runOf(packing);
  if (isInOrder(packing) && packing.bits === 8) kernels.exports.unpackBytes(source, count, codes);
  else if (packing.bits === 4 && packing.order !== 'awq')
    kernels.exports.unpackNibbles(source, count, codes, Number(packing.order === 'highFirst'));
  else if (run.eights)
    kernels.exports.unpackEights(source, count, run.eights.bytes, kernels.store(run.eights.toCodes), codes);
  else kernels.exports.unpackFields(source, Math.ceil(count / run.codes), kernels.store(run.layout), codes);
}
