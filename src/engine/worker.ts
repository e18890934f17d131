import { once } from 'node:events';
import type { MessagePort } from 'node:worker_threads';
import { Kernels } from '../codecs/kernels.ts';
import { BitpressError, type ErrorKind, explainSystemError } from '../runtime/errors.ts';
import { type ResultOf, runTask, type Task } from './task.ts';

export interface WorkerRequest {
  task: Task;
  module: WebAssembly.Module;
  /** Answers `[location, offset, length]` with the bytes of a streamed input, or with null. */
  stream: MessagePort | undefined;
}

/** An error's class does not survive the trip between threads, so failures travel as data. */
export type WorkerReply = { results: ResultOf<Task> } | { kind: ErrorKind; message: string };

let kernels: Kernels | undefined;

export default async function work({ task, module, stream }: WorkerRequest): Promise<WorkerReply> {
  kernels ??= new Kernels(module);
  try {
    const results = await runTask(kernels, task, async (location, offset, into) => {
      stream?.postMessage([location, offset, into.length]);
      const [bytes] = await once(stream as MessagePort, 'message');
      if (!bytes) throw new BitpressError('hub', `Could not read ${location}.`);
      into.set(bytes);
    });
    return { results };
  } catch (thrown) {
    const error = explainSystemError(thrown);
    if (error instanceof BitpressError) return { kind: error.kind, message: error.message };
    throw error;
  }
}
