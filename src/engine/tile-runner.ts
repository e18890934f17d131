import { setImmediate as nextTurn } from 'node:timers/promises';
import { MessageChannel } from 'node:worker_threads';
import { originOf } from '../checkpoint/view.ts';
import { Kernels, kernelModule } from '../codecs/kernels.ts';
import { isRemote } from '../io/input-file.ts';
import { BitpressError } from '../runtime/errors.ts';
import { runTile, type TileResult, type TileTask } from './run-tile.ts';
import type { WorkerReply, WorkerRequest } from './worker.ts';

export type ReadStreamed = (location: string, offset: number, length: number) => Promise<Uint8Array>;

export interface TileRunner extends AsyncDisposable {
  /** How many tiles to have under way so that no thread waits. */
  depth: number;
  run(task: TileTask): Promise<TileResult[]>;
}

/** Below this many weights, starting threads takes longer than the work. */
const SMALL_JOB_WEIGHTS = 1 << 24;

function inlineRunner(read: ReadStreamed): TileRunner {
  const kernels = new Kernels();
  return {
    depth: 1,
    async run(task) {
      await nextTurn();
      return runTile(kernels, task, async (location, offset, into) =>
        into.set(await read(location, offset, into.length)),
      );
    },
    async [Symbol.asyncDispose]() {},
  };
}

async function pooledRunner(threads: number, read: ReadStreamed): Promise<TileRunner> {
  const { Piscina } = await import('piscina');
  const pool = new Piscina<WorkerRequest, WorkerReply>({
    filename: new URL('../../dist/engine/worker.js', import.meta.url).href,
    minThreads: threads,
    maxThreads: threads,
    // The host's flags, such as --input-type, may not suit a worker.
    execArgv: [],
    resourceLimits: { maxYoungGenerationSizeMb: 4 },
    recordTiming: false,
  });
  return {
    depth: threads + 2,
    async run(task) {
      const streams = isRemote(originOf(task.view)?.location ?? '');
      const { port1, port2: stream } = streams ? new MessageChannel() : {};
      let readFailure: unknown;
      port1?.on('message', async ([location, offset, length]: [string, number, number]) => {
        try {
          const bytes = await read(location, offset, length);
          port1.postMessage(bytes, [bytes.buffer as ArrayBuffer]);
        } catch (error) {
          readFailure = error;
          port1.postMessage(null);
        }
      });
      try {
        const transferList = (stream ? [stream] : []) as never;
        const reply = await pool.run({ task, module: kernelModule(), stream }, { transferList });
        if ('results' in reply) return reply.results;
        throw readFailure ?? new BitpressError(reply.kind, reply.message);
      } finally {
        port1?.close();
      }
    },
    [Symbol.asyncDispose]: () => pool.destroy(),
  };
}

export async function startRunner(weights: number, threads: number, read: ReadStreamed): Promise<TileRunner> {
  return weights < SMALL_JOB_WEIGHTS ? inlineRunner(read) : pooledRunner(threads, read);
}
