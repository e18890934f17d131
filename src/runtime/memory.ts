import { availableParallelism } from 'node:os';
import { usageError } from './errors.ts';
import { MiB } from './sizes.ts';

/** Node itself, the libraries, a plan and the garbage that waits for collection. */
const BASE_BYTES = 112 * MiB;
/** A worker's own JavaScript heap and stacks. */
export const THREAD_BYTES = 24 * MiB;

export interface Limits {
  threads?: number | undefined;
  memory?: number | undefined;
}

export interface Needs {
  /** Held once: parsed side files and download buffers. */
  sharedBytes: number;
  /** Held by each thread: one tile's buffers. */
  tileBytes: number;
}

export const memoryFor = (threads: number, { sharedBytes, tileBytes }: Needs) =>
  BASE_BYTES + sharedBytes + threads * (THREAD_BYTES + tileBytes);

/** The number of threads that fits the limits. A cap that even one thread would break is refused. */
export function threadsWithin(limits: Limits, needs: Needs): number {
  const shared = memoryFor(0, needs);
  const each = memoryFor(1, needs) - shared;
  const fitting = Math.floor(((limits.memory ?? process.availableMemory()) - shared) / each);
  if (limits.memory !== undefined && fitting < 1) {
    throw usageError(`--memory is too small for this job: it needs at least ${Math.ceil((shared + each) / MiB)}MiB.`);
  }
  const wanted = limits.threads ?? availableParallelism();
  // Free memory is only a guess, so it does not overrule a number of threads that the user asked for.
  return limits.memory === undefined && limits.threads ? wanted : Math.max(1, Math.min(wanted, fitting));
}
