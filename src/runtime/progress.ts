import type { Context, ProgressEvent } from './events.ts';

/** Returns the function to call as work is finished. The rate leaves out what `earlier` runs did. */
export function progressMeter(
  kind: Pick<ProgressEvent, 'phase' | 'unit'>,
  total: number,
  earlier: number,
  context: Context,
) {
  const startedAt = performance.now();
  let done = earlier;
  return (amount: number, tensor: string, extra: Partial<ProgressEvent> = {}): void => {
    done += amount;
    // Fractions may not add up exactly.
    if (total - done < 1e-6) done = total;
    const perSecond = ((done - earlier) * 1000) / (performance.now() - startedAt);
    context.emit({
      type: 'progress',
      ...kind,
      done,
      total,
      tensor,
      perSecond,
      ...extra,
      secondsLeft: (total - done) / perSecond,
    });
  };
}
