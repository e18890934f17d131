// The files that a task reads: finding them, telling them apart, and keeping them within a worker's root.
import { closeSync, fstatSync, openSync, readSync, realpathSync, statSync } from 'node:fs';
import { isAbsolute, relative, sep } from 'node:path';
import { crc32 } from 'node:zlib';
import { BitpressError } from '../runtime/errors.ts';
import { KiB } from '../runtime/sizes.ts';

const SAMPLE_BYTES = 4 * KiB;
const SAMPLES = 4;

/** Every object in a task, at any depth, that names a file to read. */
export function locationHolders(task: object): { location: unknown }[] {
  const objects = new Set<object>([task]);
  for (const object of objects) {
    for (const value of Object.values(object))
      if (value instanceof Object && !ArrayBuffer.isView(value)) objects.add(value);
  }
  return [...objects].filter((object) => 'location' in object);
}

/** A file's size and a few samples of it. Unlike its times, these are the same for a copy on another machine. */
export function stampOf(path: string): string {
  using files = new DisposableStack();
  const descriptor = files.adopt(openSync(path, 'r'), closeSync);
  const { size } = fstatSync(descriptor);
  const sample = Buffer.alloc(Math.min(size, SAMPLE_BYTES));
  let checksum = 0;
  for (let index = 0; index < SAMPLES; index++) {
    readSync(descriptor, sample, 0, sample.length, Math.floor(((size - sample.length) * index) / (SAMPLES - 1)));
    checksum = crc32(sample, checksum);
  }
  return `${size}:${checksum}`;
}

function realFile(path: string): string | undefined {
  try {
    const real = realpathSync.native(path);
    return statSync(real).isFile() ? real : undefined;
  } catch {
    return undefined;
  }
}

/** The real path of a regular file below `root`, itself a real path. The refusal does not tell what exists outside. */
export function confine(path: string, root: string): string {
  const real = isAbsolute(path) ? realFile(path) : undefined;
  const within = real === undefined ? '..' : relative(root, real);
  if (real !== undefined && within.split(sep)[0] !== '..' && !isAbsolute(within)) return real;
  throw new BitpressError(
    'system',
    `${path} is not a file within its --root, ${root}. Each worker needs the file at that path, and below its root once links are followed.`,
  );
}
