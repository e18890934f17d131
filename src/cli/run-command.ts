import { constants } from 'node:os';
import { BitpressError } from '../runtime/errors.ts';
import { printable } from './printable.ts';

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

/** Runs a verb with what all verbs share: stopping on a signal, the result on standard output, and the exit status. */
export async function runCommand<Result>(
  json: boolean,
  action: (signal: AbortSignal) => Promise<Result>,
  asText: (result: Result) => string,
): Promise<void> {
  const stop = new AbortController();
  // Heard once, so that a second Ctrl-C kills at once.
  for (const name of STOP_SIGNALS) process.once(name, () => stop.abort(name));
  try {
    const result = await action(stop.signal);
    console.log(printable(json ? JSON.stringify(result) : asText(result)));
  } catch (error) {
    const { kind, message, status } = describeFailure(error, stop.signal.reason);
    console.error(printable(stop.signal.aborted ? message : `error: ${message}`));
    if (json) console.log(printable(JSON.stringify({ error: { kind, message } })));
    process.exitCode = status;
  }
}
