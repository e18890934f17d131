import type { StoredView } from '../checkpoint/view.ts';
import type { ViewReader } from '../checkpoint/view-reader.ts';
import { nonFiniteMarks } from '../codecs/non-finite.ts';
import { TYPES, type TypeName } from '../codecs/types.ts';
import { KiB } from '../runtime/sizes.ts';

/** Looks through whole blocks of a tensor for damage. The view is their bytes. */
export interface ScanTask {
  kind: 'scan';
  view: StoredView;
  type: TypeName;
  /** Shorter runs of zero bytes are not reported, unless they may go on in the next task. */
  shortestRun: number;
}

/** Offsets are from the view's start. */
export interface ScanResult {
  nonFiniteAt: number | undefined;
  zeroRuns: [start: number, end: number][];
}

/** It stays in a core's own cache between the passes. */
const PIECE_BYTES = 256 * KiB;

export async function runScan(reader: ViewReader, { view, type, shortestRun }: ScanTask): Promise<ScanResult> {
  const { kernels } = reader;
  const { findAllSet, findZeros, skipZeros } = kernels.exports;
  const { blockBytes } = TYPES[type];
  const piece = PIECE_BYTES - (PIECE_BYTES % blockBytes);
  const buffer = kernels.allocate(piece);
  const result: ScanResult = { nonFiniteAt: undefined, zeroRuns: [] };
  for (let offset = 0; offset < view.rows; offset += piece) {
    const length = Math.min(piece, view.rows - offset);
    await reader.readRaw(view, offset, length, buffer);
    for (const [field, mask] of result.nonFiniteAt === undefined ? nonFiniteMarks(type) : []) {
      const block = findAllSet(buffer + field, length / blockBytes, blockBytes, mask);
      if (block >= 0)
        result.nonFiniteAt = Math.min(offset + block * blockBytes, result.nonFiniteAt ?? Number.POSITIVE_INFINITY);
    }
    const bytes = kernels.bytes(buffer, length);
    for (let found = 0, end = 0; end < length; found = findZeros(buffer + end, buffer + length) - buffer) {
      let start = found;
      while (start > end && bytes[start - 1] === 0) start--;
      end = skipZeros(buffer + found, buffer + length) - buffer;
      const last = result.zeroRuns.at(-1);
      if (last?.[1] === offset + start) last[1] = offset + end;
      else if (end - start >= shortestRun || (end > start && (start === 0 || end === length)))
        result.zeroRuns.push([offset + start, offset + end]);
    }
  }
  return result;
}
