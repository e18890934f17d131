import type { DecodeKernel, Kernels } from '../codecs/kernels.ts';
import { byteLength } from '../codecs/types.ts';
import type { StoredView, View } from './view.ts';

/** Fills `into` with the bytes at an offset of an input. */
export type ReadBytes = (location: string, offset: number, into: Uint8Array) => void | Promise<void>;

/** A transposed view reads about this many weights of its source at a time. */
const PATCH_WEIGHTS = 1 << 16;
/** Below this many bytes a row, one read of whole rows beats a read for each part of a row. */
const NARROW_ROW_BYTES = 8192;

/** Turns views into floats in the kernels' memory. */
export class RowReader {
  readonly #kernels: Kernels;
  readonly #readBytes: ReadBytes;

  constructor(kernels: Kernels, readBytes: ReadBytes) {
    this.#kernels = kernels;
    this.#readBytes = readBytes;
  }

  /** Writes `count` rows, from row `first`, at address `out`. */
  async read(view: View, first: number, count: number, out: number): Promise<void> {
    using _ = this.#kernels.scope();
    switch (view.kind) {
      case 'stored': {
        const raw = this.#kernels.allocate(byteLength(view.type, count * view.columns));
        await this.readRaw(view, first * view.columns, count * view.columns, raw);
        return this.decode(view, raw, count * view.columns, out);
      }
      case 'values':
        return this.#kernels.floats(out, view.columns).set(view.values);
      case 'transposed':
        return await this.#readTransposed(view.of, first, count, out);
      case 'interleaved':
        return await this.#readInterleaved(view.of, view.group, first, count, out);
    }
  }

  /** The stored bytes of `count` weights, from weight `first`. */
  readRaw(view: StoredView, first: number, count: number, out: number): void | Promise<void> {
    const into = this.#kernels.bytes(out, byteLength(view.type, count));
    return this.#readBytes(view.location, view.offset + byteLength(view.type, first), into);
  }

  decode(view: StoredView, raw: number, count: number, out: number): void {
    (this.#kernels.exports[`decode${view.type}`] as DecodeKernel)(raw, count, out);
  }

  async #readTransposed(source: StoredView, first: number, count: number, out: number): Promise<void> {
    const whole = count === source.columns || byteLength(source.type, source.columns) < NARROW_ROW_BYTES;
    const width = whole ? source.columns : count;
    const height = Math.max(4, Math.floor(PATCH_WEIGHTS / width / 4) * 4);
    const raw = this.#kernels.allocate(byteLength(source.type, height * width));
    const patch = this.#kernels.allocate(height * width * 4);
    for (let top = 0; top < source.rows; top += height) {
      const rows = Math.min(height, source.rows - top);
      if (whole) await this.readRaw(source, top * width, rows * width, raw);
      for (let row = 0; !whole && row < rows; row++) {
        await this.readRaw(
          source,
          (top + row) * source.columns + first,
          width,
          raw + byteLength(source.type, row * width),
        );
      }
      this.decode(source, raw, rows * width, patch);
      this.#kernels.exports.transpose(patch + (whole ? first * 4 : 0), width, rows, count, out + top * 4, source.rows);
    }
  }

  async #readInterleaved(source: View, group: number, first: number, count: number, out: number): Promise<void> {
    const rowBytes = source.columns * 4;
    const run = this.#kernels.allocate(Math.ceil(Math.min(count, group) / 2) * rowBytes);
    for (let start = first - (first % group); start < first + count; start += group) {
      for (const half of [0, 1]) {
        // Row `start + 2i + half` is row `i` of that half of the group.
        const from = Math.ceil((Math.max(first, start) - start - half) / 2);
        const to = Math.ceil((Math.min(first + count, start + group) - start - half) / 2);
        if (to <= from) continue;
        await this.read(source, start + (half * group) / 2 + from, to - from, run);
        const memory = new Uint8Array(this.#kernels.exports.memory.buffer);
        for (let row = from; row < to; row++) {
          const at = run + (row - from) * rowBytes;
          memory.copyWithin(out + (start + 2 * row + half - first) * rowBytes, at, at + rowBytes);
        }
      }
    }
  }
}
