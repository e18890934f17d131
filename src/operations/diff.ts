import { isDeepStrictEqual } from 'node:util';
import { distances, mismatches, type TensorDistance } from '../checks/distances.ts';
import { readingThreads } from '../checks/examine.ts';
import { openPair } from '../checks/pairing.ts';
import { checkLimits, type LimitOptions, operate, type Watched } from './operation.ts';

export interface DiffOptions extends LimitOptions, Watched {
  /** Two models, each a folder, a file or a Hub id. */
  a: string;
  b: string;
}

export interface DiffResult {
  /** GGUF keys or config fields that differ. A side that lacks one has no value here. */
  metadata: { key: string; a?: unknown; b?: unknown }[];
  onlyInA: string[];
  onlyInB: string[];
  reshaped: { name: string; a: number[]; b: number[] }[];
  /** For each tensor that both have: how far B's is from A's. */
  distances: TensorDistance[];
  notices: string[];
}

const LONGEST_LIST = 64;

/** A vocabulary is too long to show, so a long list stands as its length and its first item that differs. */
function brief(value: unknown, other: unknown): unknown {
  if (!Array.isArray(value) || value.length <= LONGEST_LIST) return value;
  const at = value.findIndex((item, index) => !isDeepStrictEqual(item, Object(other)[index]));
  return `${value.length} items${at >= 0 && other ? `; item ${at} is ${JSON.stringify(value[at])}` : ''}`;
}

/** How two models differ, in the same format or not. */
export function diff(options: DiffOptions): Promise<DiffResult> {
  return operate(options, async (operation) => {
    const threads = readingThreads(checkLimits(options));
    const [a, b] = await openPair(options.a, options.b, operation);
    const metadata = [...new Set([...a.metadata.keys(), ...b.metadata.keys()])].flatMap((key) => {
      const [first, second] = [a.metadata.get(key), b.metadata.get(key)];
      return isDeepStrictEqual(first, second) ? [] : { key, a: brief(first, second), b: brief(second, first) };
    });
    return {
      metadata,
      ...mismatches(a, b),
      distances: (await distances(b, a, threads, operation)).map(([, distance]) => distance),
    };
  });
}
