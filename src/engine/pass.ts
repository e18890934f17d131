import { type InputFile, isRemote } from '../io/input-file.ts';
import { isStreamed } from '../io/streamed-file.ts';
import type { Context, ProgressEvent } from '../runtime/events.ts';
import { progressMeter } from '../runtime/progress.ts';
import { sum } from '../runtime/sizes.ts';
import { InFlight } from './in-flight.ts';
import type { ResultOf, Task } from './task.ts';
import { startRunner } from './tile-runner.ts';

export interface Step<T extends Task> {
  task: T;
  /** The tensor that it is about, and how much of the pass it is. */
  name: string;
  size: number;
}

export interface PassSettings extends Pick<ProgressEvent, 'phase' | 'unit'> {
  inputs: readonly InputFile[];
  threads: number;
}

/**
 * Runs tasks that write nothing, and gives their results in order. Scans of a streamed file follow its stream,
 * so they must come in the file's order, and its hash is checked after the last of them.
 */
export async function runPass<T extends Task>(
  steps: readonly Step<T>[],
  { inputs, threads, ...kind }: PassSettings,
  context: Context,
): Promise<ResultOf<T>[]> {
  const total = sum(steps, ({ size }) => size);
  await using runner = await startRunner(total, threads, inputs);
  const advance = progressMeter(kind, total, 0, context);
  const streams = new Map(inputs.filter(isStreamed).map((file) => [file.location, file]));
  const results: ResultOf<T>[] = [];
  await using running = new InFlight(context.signal);
  for (const [index, { task, name, size }] of steps.entries()) {
    const span = task.kind === 'scan' && isRemote(task.view.location) ? task.view : undefined;
    const stream = span && streams.get(span.location);
    if (stream) await running.advance(stream, span.offset, span.offset + span.rows);
    await running.start(runner.depth, span?.offset ?? 0, async () => {
      results[index] = await runner.run(task);
      advance(size, name);
    });
    const next: Task | undefined = steps[index + 1]?.task;
    if (!stream || (next?.kind === 'scan' && next.view.location === stream.location)) continue;
    await running.waitUntil(0);
    await stream.verify();
  }
  await running.waitUntil(0);
  return results;
}
