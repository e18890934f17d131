import type { FileHandle } from 'node:fs/promises';
import { crc32 } from 'node:zlib';
import { kindOf } from '../encoders/index.ts';
import { MiB, sum } from '../runtime/sizes.ts';
import type { Place, PlannedTensor } from './plan.ts';
import type { Tile } from './tiles.ts';

/** Where a tile's share of one part goes: `pieces` runs of `bytes` bytes, `stride` apart. */
export interface Span {
  offset: number;
  bytes: number;
  pieces: number;
  stride: number;
  /** Set if the part is stored transposed, with a piece for each item of a row. */
  itemBytes?: number | undefined;
}

export function spansOf({ view, encoding, places }: PlannedTensor, { firstRow, rows }: Tile): Span[] {
  return kindOf(encoding)
    .parts(encoding, view)
    .map(({ bytes, isShared, transposedItemBytes: itemBytes }, part) => {
      const { offset } = places[part] as Place;
      if (isShared) return { offset, bytes: firstRow === 0 ? bytes : 0, pieces: 1, stride: 0 };
      if (itemBytes) {
        const stride = view.rows * itemBytes;
        return {
          offset: offset + firstRow * itemBytes,
          bytes: rows * itemBytes,
          pieces: bytes / stride,
          stride,
          itemBytes,
        };
      }
      const at = (row: number) => Math.round((bytes / view.rows) * row);
      return { offset: offset + at(firstRow), bytes: at(firstRow + rows) - at(firstRow), pieces: 1, stride: 0 };
    });
}

export const bytesIn = (spans: readonly Span[]) => sum(spans, ({ bytes, pieces }) => bytes * pieces);

/** A tile's checksum, from the CRC-32 of each piece of each span. */
export const combineChecksums = (pieces: Uint32Array[]) =>
  crc32(Buffer.concat(pieces.map(({ buffer }) => new Uint8Array(buffer))));

/** The checksum of a tile as it is on disk. */
export async function checksumOnDisk(file: FileHandle, spans: readonly Span[]): Promise<number> {
  const buffer = Buffer.allocUnsafe(Math.min(4 * MiB, Math.max(...spans.map(({ bytes }) => bytes))));
  const checksums: Uint32Array[] = [];
  for (const { offset, bytes, pieces, stride } of spans) {
    const sums = new Uint32Array(pieces);
    for (let piece = 0; piece < pieces; piece++) {
      for (let at = 0; at < bytes; at += buffer.length) {
        const { bytesRead } = await file.read(
          buffer,
          0,
          Math.min(buffer.length, bytes - at),
          offset + piece * stride + at,
        );
        sums[piece] = crc32(buffer.subarray(0, bytesRead), sums[piece]);
      }
    }
    checksums.push(sums);
  }
  return combineChecksums(checksums);
}
