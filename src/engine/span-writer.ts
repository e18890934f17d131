import { writeSync } from 'node:fs';
import { crc32 } from 'node:zlib';
import type { Kernels } from '../codecs/kernels.ts';
import type { PartWriter } from '../encoders/encoder.ts';
import { KiB, MiB } from '../runtime/sizes.ts';
import type { Span } from './spans.ts';

/** Small writes cost the system more for each byte, and a transposed part is cut into many. */
const WRITE_BYTES = 512 * KiB;
const TRANSPOSED_WRITE_BYTES = 4 * MiB;

/** Gathers a part's rows and writes them at their final offsets. */
export class SpanWriter implements PartWriter {
  readonly checksums: Uint32Array;
  readonly #kernels: Kernels;
  readonly #span: Span;
  readonly #descriptor: number;
  readonly #capacity: number;
  readonly #buffer: number;
  #buffered = 0;
  /** Of each piece. */
  #written = 0;

  /** No call of `next` may ask for more than `largestRequest`. */
  constructor(kernels: Kernels, span: Span, descriptor: number, largestRequest: number) {
    this.checksums = new Uint32Array(span.pieces);
    this.#kernels = kernels;
    this.#span = span;
    this.#descriptor = descriptor;
    const wanted = Math.max(largestRequest, span.itemBytes ? TRANSPOSED_WRITE_BYTES : WRITE_BYTES);
    this.#capacity = Math.min(span.bytes * span.pieces, wanted);
    this.#buffer = kernels.allocate(this.#capacity);
  }

  next(bytes: number): number {
    if (bytes > this.#capacity)
      throw new RangeError(`A part asked for ${bytes} bytes at once; its buffer has ${this.#capacity}.`);
    if (this.#buffered + bytes > this.#capacity) this.flush();
    this.#buffered += bytes;
    return this.#buffer + this.#buffered - bytes;
  }

  flush(): void {
    using _ = this.#kernels.scope();
    const { offset, pieces, stride, itemBytes } = this.#span;
    const length = this.#buffered / pieces;
    let source = this.#buffer;
    if (itemBytes && pieces > 1) {
      source = this.#kernels.allocate(this.#buffered);
      this.#kernels.exports.transposeItems(this.#buffer, length / itemBytes, pieces, itemBytes, source);
    }
    for (let piece = 0; piece < pieces && length > 0; piece++) {
      const bytes = this.#kernels.bytes(source + piece * length, length);
      this.checksums[piece] = crc32(bytes, this.checksums[piece]);
      const position = offset + piece * stride + this.#written;
      for (let done = 0; done < length;)
        done += writeSync(this.#descriptor, bytes, done, length - done, position + done);
    }
    this.#written += length;
    this.#buffered = 0;
  }
}
