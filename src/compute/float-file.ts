import { closeSync, constants, openSync, writeSync } from 'node:fs';
import { readExactly } from '../io/local-file.ts';
import type { Device } from './device.ts';
import { type Matrix, rowsIn, runsOf } from './matrix.ts';

/** The most that passes between a device and a file at once. */
export const SLAB_FLOATS = 1 << 22;

export function allFinite(values: Float32Array): boolean {
  let nothing = 0;
  for (let at = 0; at < values.length; at++) nothing += (values[at] as number) * 0;
  return nothing === 0;
}

const bytesOf = ({ buffer, byteOffset, byteLength }: ArrayBufferView) => new Uint8Array(buffer, byteOffset, byteLength);

/** A file that floats go to and come back from. Places count bytes. */
export class FloatFile implements Disposable {
  readonly path: string;
  readonly descriptor: number;
  #slab = new Float32Array();

  constructor(path: string) {
    this.path = path;
    this.descriptor = openSync(path, constants.O_RDWR | constants.O_CREAT);
  }

  read(place: number, into: Float32Array): Float32Array {
    readExactly(this.descriptor, this.path, place, bytesOf(into));
    return into;
  }

  write(place: number, values: ArrayBufferView): void {
    const bytes = bytesOf(values);
    for (let done = 0; done < bytes.length;)
      done += writeSync(this.descriptor, bytes, done, bytes.length - done, place + done);
  }

  /** Reads into a matrix the rows of a file of such rows, from `firstRow` on. */
  async loadRows(device: Device, matrix: Matrix, firstRow: number): Promise<void> {
    const { columns } = matrix;
    const length = Math.min(SLAB_FLOATS, matrix.rows * columns);
    if (this.#slab.length < length) this.#slab = new Float32Array(length);
    for (const [first, rows] of runsOf(matrix.rows, Math.floor(SLAB_FLOATS / columns))) {
      await device.write(
        rowsIn(matrix, first, rows),
        this.read(4 * (firstRow + first) * columns, this.#slab.subarray(0, rows * columns)),
      );
    }
  }

  /** The reverse. Returns whether every value is finite. */
  async saveRows(device: Device, matrix: Matrix, firstRow: number): Promise<boolean> {
    for (const [first, rows] of runsOf(matrix.rows, Math.floor(SLAB_FLOATS / matrix.columns))) {
      const values = await device.read(rowsIn(matrix, first, rows));
      if (!allFinite(values)) return false;
      this.write(4 * (firstRow + first) * matrix.columns, values);
    }
    return true;
  }

  [Symbol.dispose](): void {
    closeSync(this.descriptor);
  }
}
