import type { ViewReader } from '../../checkpoint/view-reader.ts';
import { Device } from '../device.ts';
import { cpuBackend } from './backend.ts';
import { runSteps } from './run-steps.ts';

/** A shared memory is slow to make and slow to be collected, so each instance of the kernels keeps its own. */
const kept = new WeakMap<object, { reader: ViewReader; device: Device }>();

/** A device of at least so many floats that runs on the calling thread alone. */
export function threadDevice(reader: ViewReader, floats: number): Device {
  let own = kept.get(reader.kernels);
  if (!own || own.device.backend.capacity < floats) {
    const threads = { count: 1, run: (task) => runSteps(made.reader, task) } satisfies Parameters<typeof cpuBackend>[0];
    const made: { reader: ViewReader; device: Device } = {
      reader,
      device: new Device(cpuBackend(threads, floats, new AbortController().signal)),
    };
    kept.set(reader.kernels, made);
    own = made;
  }
  own.reader = reader;
  // A task that failed may have left steps waiting.
  return new Device(own.device.backend);
}
