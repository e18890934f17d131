import { setImmediate as nextTurn } from 'node:timers/promises';
import { MessageChannel } from 'node:worker_threads';
import { originsOf } from '../checkpoint/view.ts';
import { Kernels, kernelModule } from '../codecs/kernels.ts';
import { type InputFile, isRemote } from '../io/input-file.ts';
import { BitpressError } from '../runtime/errors.ts';
import { type ResultOf, runTask, type Task } from './task.ts';
import type { WorkerReply, WorkerRequest } from './worker.ts';

type ReadStreamed = (location: string, offset: number, length: number) => Promise<Uint8Array>;

export interface TileRunner extends AsyncDisposable {
  /** How many tiles to have under way so that no thread waits. */
  readonly depth: number;
  /** Its tiles do not read from this process's streams, which then need keep nothing for them. */
  readonly fetchesItself?: boolean;
  run<T extends Task>(task: T): Promise<ResultOf<T>>;
}

export type StartRunner = (weights: number, threads: number, inputs: Iterable<InputFile>) => Promise<TileRunner>;

export interface ThreadPool extends AsyncDisposable {
  run<T extends Task>(task: T, read: ReadStreamed): Promise<ResultOf<T>>;
}

/** Below this many weights, starting threads takes longer than the work. */
const SMALL_JOB_WEIGHTS = 1 << 24;

/** The forward pass reads local files only. */
const viewsOf = (task: Task) =>
  task.kind === 'steps' ? [] : [task.view, ...(task.kind === 'comparison' ? [task.original] : [])];

function inlineRunner(read: ReadStreamed): TileRunner {
  const kernels = new Kernels();
  return {
    depth: 1,
    async run<T extends Task>(task: T) {
      await nextTurn();
      const results = await runTask(kernels, task, async (location, offset, into) =>
        into.set(await read(location, offset, into.length)),
      );
      return results as ResultOf<T>;
    },
    async [Symbol.asyncDispose]() {},
  };
}

export async function startPool(threads: number): Promise<ThreadPool> {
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
    async run<T extends Task>(task: T, read: ReadStreamed) {
      const streams = viewsOf(task)
        .flatMap(originsOf)
        .some(({ location }) => isRemote(location));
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
        if ('results' in reply) return reply.results as ResultOf<T>;
        throw readFailure ?? new BitpressError(reply.kind, reply.message);
      } finally {
        port1?.close();
      }
    },
    [Symbol.asyncDispose]: () => pool.destroy(),
  };
}

export async function startRunner(weights: number, threads: number, inputs: Iterable<InputFile>): Promise<TileRunner> {
  const files = new Map(Iterator.from(inputs).map((file) => [file.location, file]));
  const read: ReadStreamed = (location, offset, length) => (files.get(location) as InputFile).read(offset, length);
  if (weights < SMALL_JOB_WEIGHTS) return inlineRunner(read);
  const pool = await startPool(threads);
  return { ...pool, depth: threads + 2, run: (task) => pool.run(task, read) };
}
