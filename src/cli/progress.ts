import type { ProgressEvent } from '../runtime/events.ts';
import { printable } from './printable.ts';

const BAR_WIDTH = 24;
const REDRAW_MS = 100;
/** Rare enough for a log, often enough to show that a notebook cell is alive. */
const PLAIN_LINE_MS = 5000;

const RATES = { weights: [1e6, 'M weights/s'], bytes: [1e6, ' MB/s'], tokens: [1, ' tokens/s'] } as const;

export interface Progress extends Disposable {
  update(event: ProgressEvent): void;
  /** Prints a line that stays. */
  say(text: string): void;
}

function formatDuration(seconds: number): string {
  if (seconds < 90) return `${Math.ceil(seconds)} s`;
  return seconds < 5400 ? `${Math.round(seconds / 60)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

function status({ phase, unit, done, total, perSecond, secondsLeft }: ProgressEvent): string {
  const percent = String(Math.floor((100 * done) / total)).padStart(3);
  const [size, label] = RATES[unit];
  const rate = `${(perSecond / size).toFixed(perSecond < 10 * size ? 1 : 0)}${label}`;
  return `${percent}%  ${rate}  ${formatDuration(secondsLeft)} left${phase === 'writing' ? '' : ` (${phase})`}`;
}

function bar(event: ProgressEvent): string {
  const filled = '█'.repeat(Math.floor((BAR_WIDTH * event.done) / event.total));
  return `${filled.padEnd(BAR_WIDTH, '░')} ${status(event)}  ${printable(event.tensor)}`;
}

/** A bar on a terminal and plain lines elsewhere, both on standard error. */
export async function startProgress(): Promise<Progress> {
  const isTerminal = process.stderr.isTTY && process.env.TERM !== 'dumb';
  const redraw = isTerminal
    ? (await import('log-update')).createLogUpdate(process.stderr, { showCursor: true })
    : undefined;
  let shownAt = performance.now();
  const say = (text: string) => {
    redraw?.clear();
    console.error(printable(text));
  };
  return {
    update(event) {
      const { tensor, frobError, proxyError } = event;
      if (frobError !== undefined)
        say(`${tensor}: frob error ${frobError.toPrecision(4)}, proxy error ${proxyError?.toPrecision(4)}`);
      const isDue = performance.now() - shownAt >= (redraw ? REDRAW_MS : PLAIN_LINE_MS);
      if (!isDue && event.done < event.total) return;
      shownAt = performance.now();
      if (redraw) redraw(bar(event));
      else console.error(status(event));
    },
    say,
    [Symbol.dispose]: () => redraw?.clear(),
  };
}
