import type { Context, ProgressEvent } from './events.ts';

/** Returns the function to call as weights are finished. The rate leaves out what `earlier` runs did. */
export function progressMeter(phase: ProgressEvent['phase'], total: number, earlier: number, context: Context) {
  const startedAt = performance.now();
  let done = earlier;
  return (weights: number, tensor: string): void => {
    done += weights;
    const weightsPerSecond = ((done - earlier) * 1000) / (performance.now() - startedAt);
    context.emit({
      type: 'progress',
      phase,
      done,
      total,
      tensor,
      weightsPerSecond,
      secondsLeft: (total - done) / weightsPerSecond,
    });
  };
}
