import { addAbortListener } from 'node:events';
import { readFileSync } from 'node:fs';
import { setFlagsFromString } from 'node:v8';
import { MiB, range, roundUp } from '../../runtime/sizes.ts';
import type { Backend } from '../device.ts';
import type { Matrix } from '../matrix.ts';
import type { StepsTask } from './run-steps.ts';

const WASM_PAGE = 65536;
/** The kernels' constants lie below this. */
const FIRST_ADDRESS = WASM_PAGE;
/** What the kernel needs for its largest block: two sets of panels, and the sums. */
export const SCRATCH_BYTES = 1.5 * MiB;

/** WebAssembly addresses 4 GiB. */
export const cpuCapacity = (threads: number) => (4096 * MiB - MiB - threads * SCRATCH_BYTES) / 4;
/** Enough tokens at once to hide the loading of weights. */
export const CPU_TOKENS = 2048;

export interface Threads {
  count: number;
  run(task: StepsTask): Promise<unknown>;
}

let compiled: WebAssembly.Module | undefined;

function matrixModule(): WebAssembly.Module {
  // This triples the speed of a product on x86, and changes no result.
  if (process.env.BITPRESS_WIDE_VECTORS !== '0') setFlagsFromString('--experimental-wasm-revectorize');
  return new WebAssembly.Module(readFileSync(new URL('../../../dist/matrix.wasm', import.meta.url)));
}

/** SIMD kernels on threads that share one memory. */
export function cpuBackend(threads: Threads, capacity: number, signal: AbortSignal): Backend {
  compiled ??= matrixModule();
  const module = compiled;
  const base = FIRST_ADDRESS + threads.count * SCRATCH_BYTES;
  const pages = roundUp(base + 4 * capacity + 1, WASM_PAGE) / WASM_PAGE;
  const memory = new WebAssembly.Memory({ initial: pages, maximum: pages, shared: true });
  const floatsOf = ({ block, offset, rows, columns }: Matrix) =>
    new Float32Array(memory.buffer, base + 4 * (block + offset), rows * columns);
  return {
    name: `CPU (${threads.count} ${threads.count > 1 ? 'threads' : 'thread'})`,
    capacity,
    rounds: false,
    async run(queue) {
      const steps = queue.filter((step) => step.kind !== 'allocate');
      const counters = new Int32Array(new SharedArrayBuffer(4 + 8 * steps.length));
      const stop = () => Atomics.store(counters, 0, 1);
      using _ = addAbortListener(signal, stop);
      const shared = { kind: 'steps', steps, module, memory, base, counters, threads: threads.count } as const;
      const runs = range(steps.length && threads.count).map((thread) =>
        threads.run({ ...shared, scratch: FIRST_ADDRESS + thread * SCRATCH_BYTES }),
      );
      await Promise.all(runs).finally(stop);
      signal.throwIfAborted();
    },
    read: async (matrix) => floatsOf(matrix),
    write: async (matrix, values) => floatsOf(matrix).set(values),
    async [Symbol.asyncDispose]() {},
  };
}
