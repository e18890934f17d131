import { realpathSync, statSync } from 'node:fs';
import { availableParallelism } from 'node:os';
import { usageError } from '../runtime/errors.ts';
import type { NoticeEvent } from '../runtime/events.ts';
import { checkLimits, operate } from './operation.ts';

export interface WorkerOptions {
  /** A Redis or Valkey server: `redis://[user:password@]host[:port][/database]`, or `rediss://` for TLS. */
  queue: string;
  /** Jobs can have it read the files below this folder, and no others. Default: the current folder. */
  root?: string | undefined;
  /** Default: one for each core. */
  threads?: number | undefined;
  /** Stops the worker, which finishes the tiles that it holds and then resolves. */
  signal?: AbortSignal | undefined;
  onEvent?: ((event: NoticeEvent) => void) | undefined;
}

export interface WorkerResult {
  /** What it encoded. */
  tiles: number;
  weights: number;
  notices: string[];
}

/** Encodes tiles for the jobs that `quantize` sends to a queue, until it is stopped. */
export function worker({ queue, root = '.', threads, signal, onEvent }: WorkerOptions): Promise<WorkerResult> {
  return operate({ signal, onEvent: (event) => event.type === 'notice' && onEvent?.(event) }, async (context) => {
    checkLimits({ threads });
    if (!statSync(root, { throwIfNoEntry: false })?.isDirectory()) throw usageError(`--root ${root} is not a folder.`);
    const { serve } = await import('../queue/serve.ts');
    return serve(queue, realpathSync.native(root), threads ?? availableParallelism(), context);
  });
}
