// A tile travels as one run of bytes: each piece of each span of each sink, in order.
import { closeSync, openSync, writeSync } from 'node:fs';
import { crc32 } from 'node:zlib';
import type { Sink, TileResult } from '../engine/run-tile.ts';
import { combineChecksums } from '../engine/spans.ts';

/** Sinks that write that run into the file at `path`. */
export function packedSinks(sinks: readonly Sink[], path: string): Sink[] {
  let end = 0;
  return sinks.map((sink) => ({
    ...sink,
    path,
    spans: sink.spans.map((span) => {
      const offset = end;
      end += span.bytes * span.pieces;
      return { ...span, offset, stride: span.bytes };
    }),
  }));
}

/** Takes the run in parts of any length, and writes each byte where the sinks want it. */
export class Unpacker {
  /** How much of the run has come. */
  received = 0;
  readonly #checksums: Uint32Array[][];
  readonly #pieces: Iterator<{ path: string; offset: number; bytes: number; sums: Uint32Array; index: number }>;
  #piece;
  /** Of the current piece. */
  #written = 0;

  constructor(sinks: readonly Sink[]) {
    const checksums = sinks.map(({ spans }) => spans.map(({ pieces }) => new Uint32Array(pieces)));
    function* walk() {
      for (const [sink, { path, spans }] of sinks.entries()) {
        for (const [span, { offset, bytes, pieces, stride }] of spans.entries()) {
          const sums = checksums[sink]?.[span] as Uint32Array;
          for (let index = 0; index < pieces && bytes > 0; index++)
            yield { path, offset: offset + index * stride, bytes, sums, index };
        }
      }
    }
    this.#checksums = checksums;
    this.#pieces = walk();
    this.#piece = this.#pieces.next();
  }

  /** Bytes past the run's end are dropped, so a reply can only ever touch its own tile. */
  write(part: Uint8Array): void {
    using files = new DisposableStack();
    const descriptors = new Map<string, number>();
    const open = (path: string) => files.adopt(openSync(path, 'r+'), closeSync);
    for (let at = 0; at < part.length && !this.#piece.done;) {
      const { path, offset, bytes, sums, index } = this.#piece.value;
      const descriptor = descriptors.getOrInsertComputed(path, open);
      const wanted = Math.min(part.length - at, bytes - this.#written);
      const length = writeSync(descriptor, part, at, wanted, offset + this.#written);
      sums[index] = crc32(part.subarray(at, at + length), sums[index]);
      at += length;
      this.#written += length;
      if (this.#written === bytes) [this.#piece, this.#written] = [this.#pieces.next(), 0];
    }
    this.received += part.length;
  }

  /** Whether all has come, and is what the encoder checked. */
  matches(results: readonly TileResult[]): boolean {
    return (
      !!this.#piece.done && this.#checksums.every((sums, sink) => combineChecksums(sums) === results[sink]?.checksum)
    );
  }
}
