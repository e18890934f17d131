import { constants } from 'node:os';
import type { QuantizeEvent } from '../operations/quantize-options.ts';
import type { QuantizeResult } from '../operations/quantize-result.ts';
import { BitpressError } from '../runtime/errors.ts';
import { printable } from './printable.ts';
import { startProgress } from './progress.ts';

const STOP_SIGNALS = ['SIGINT', 'SIGTERM'] as const;

function describeFailure(error: unknown, stoppedBy: NodeJS.Signals | undefined) {
  if (stoppedBy) {
    return {
      kind: 'stopped',
      message: 'Stopped. Run the same command again to resume.',
      status: 128 + constants.signals[stoppedBy],
    };
  }
  if (error instanceof BitpressError)
    return { kind: error.kind, message: error.message, status: error.kind === 'usage' ? 2 : 1 };
  const detail = process.env.BITPRESS_DEBUG
    ? (error as Error).stack
    : `${error}. Set BITPRESS_DEBUG=1 for the details.`;
  return { kind: 'internal', message: `Unexpected failure: ${detail}`, status: 1 };
}

/** A library function, and how its result is shown. */
export interface Verb<Options, Result> {
  run(options: Options): Promise<Result>;
  describe(result: Result): string;
  describePlan?(plan: QuantizeResult): string;
  toJson?(result: Result): unknown;
  /** Whether the result means exit status 1. */
  hasFaults?(result: Result): boolean;
}

async function runWatched<Options, Result>(
  verb: Verb<Options, Result>,
  options: Options,
  signal: AbortSignal,
): Promise<Result> {
  using progress = await startProgress();
  const onEvent = (event: QuantizeEvent) => {
    if (event.type === 'progress') progress.update(event);
    else if (event.type === 'notice') progress.say(`note: ${event.message}`);
    else if (verb.describePlan && !Object(options).dryRun) progress.say(verb.describePlan(event.plan));
  };
  return await verb.run({ ...options, signal, onEvent });
}

/** Runs a verb with what all verbs share: stopping on a signal, the result on standard output, and the exit status. */
export async function runCommand<Options, Result>(
  verb: Verb<Options, Result>,
  options: Options,
  json: boolean,
): Promise<void> {
  const stop = new AbortController();
  // Heard once, so that a second Ctrl-C kills at once.
  for (const name of STOP_SIGNALS) process.once(name, () => stop.abort(name));
  try {
    const result = await runWatched(verb, options, stop.signal);
    console.log(printable(json ? JSON.stringify(verb.toJson?.(result) ?? result) : verb.describe(result)));
    if (verb.hasFaults?.(result)) process.exitCode = 1;
  } catch (error) {
    const { kind, message, status } = describeFailure(error, stop.signal.reason);
    console.error(printable(stop.signal.aborted ? message : `error: ${message}`));
    if (json) console.log(printable(JSON.stringify({ error: { kind, message } })));
    process.exitCode = status;
  }
}
