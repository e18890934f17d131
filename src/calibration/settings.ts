import { usageError } from '../runtime/errors.ts';

export interface ForwardOptions {
  /** How many chunks of the text to use. Default: 64 to calibrate, and all to evaluate. */
  chunks?: number | undefined;
  /** The tokens in a chunk. Default: 512. */
  context?: number | undefined;
  /** `auto`, the default, takes a hardware GPU if there is one. */
  device?: 'auto' | 'cpu' | 'gpu' | undefined;
}

export const CALIBRATION_CHUNKS = 64;
/** Counts are kept in f32, which is exact up to four times this. */
export const MOST_TOKENS = 1 << 22;
const [SHORTEST_CONTEXT, LONGEST_CONTEXT] = [4, 1 << 15];

export function checkForward({ chunks, context = 512, device: named = 'auto' }: ForwardOptions, usualChunks?: number) {
  const isWithin = (value: number, least: number, most: number) =>
    Number.isInteger(value) && value >= least && value <= most;
  if (!isWithin(context, SHORTEST_CONTEXT, LONGEST_CONTEXT))
    throw usageError(`--context must be a whole number from ${SHORTEST_CONTEXT} to ${LONGEST_CONTEXT}.`);
  const most = Math.floor(MOST_TOKENS / context);
  if (chunks !== undefined && !isWithin(chunks, 1, most))
    throw usageError(`--chunks must be a whole number from 1 to ${most}.`);
  const device = (['auto', 'cpu', 'gpu'] as const).find((name) => name === named.toLowerCase());
  if (!device) throw usageError(`--device must be auto, cpu or gpu, not "${named}".`);
  return { chunks: chunks ?? usualChunks, context, device };
}

export type ForwardSettings = ReturnType<typeof checkForward>;
