import { type BigIntStats, closeSync, openSync, readSync, statSync } from 'node:fs';
import { resolve } from 'node:path';
import { modelError } from '../runtime/errors.ts';
import type { InputFile } from './input-file.ts';

/** Fills `into` from an open file. */
export function readExactly(descriptor: number, path: string, offset: number, into: Uint8Array): void {
  for (let filled = 0; filled < into.length;) {
    const count = readSync(descriptor, into, filled, into.length - filled, offset + filled);
    if (count === 0) throw modelError(`${path} ends at byte ${offset + filled}, before the data that it should hold.`);
    filled += count;
  }
}

const versionOf = (stats: BigIntStats) => `${stats.size}:${stats.mtimeNs}:${stats.ctimeNs}`;

export class LocalFile implements InputFile {
  readonly name: string;
  readonly location: string;
  readonly size: number;
  readonly version: string;

  /** Links are read through but not resolved, so that a file in the Hub's cache keeps its siblings. */
  constructor(path: string, name: string) {
    const stats = statSync(path, { bigint: true, throwIfNoEntry: false });
    if (!stats) throw modelError(`${path} does not exist, or is a link to nothing.`);
    if (!stats.isFile()) throw modelError(`${path} is not a regular file.`);
    this.name = name;
    this.location = resolve(path);
    this.size = Number(stats.size);
    this.version = versionOf(stats);
  }

  hasChanged(): boolean {
    return versionOf(statSync(this.location, { bigint: true })) !== this.version;
  }

  async read(offset: number, length: number): Promise<Uint8Array> {
    const descriptor = openSync(this.location, 'r');
    try {
      const bytes = new Uint8Array(length);
      readExactly(descriptor, this.location, offset, bytes);
      return bytes;
    } finally {
      closeSync(descriptor);
    }
  }

  readAll(): Promise<Uint8Array> {
    return this.read(0, this.size);
  }
}
