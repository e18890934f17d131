/**
 * - `usage`: the call is wrong (an option, a target, an output that exists).
 * - `model`: an input is damaged, inconsistent or not supported.
 * - `system`: the disk or the machine got in the way; the job can be run again.
 * - `hub`: the Hub refused or could not be reached.
 */
export type ErrorKind = 'usage' | 'model' | 'system' | 'hub';

/** A failure whose message is meant for the user: what was found, where, and what to do. */
export class BitpressError extends Error {
  override readonly name: string = 'BitpressError';
  readonly kind: ErrorKind;

  constructor(kind: ErrorKind, message: string, options?: ErrorOptions) {
    super(message, options);
    this.kind = kind;
  }
}

export const usageError = (message: string) => new BitpressError('usage', message);
export const modelError = (message: string) => new BitpressError('model', message);

const SQLITE_FULL = 13;

/** Rewords a failure of the file system for the user. Anything else is returned as it is. */
export function explainSystemError(error: unknown): unknown {
  if (error instanceof BitpressError || !(error instanceof Error)) return error;
  const { code, syscall, errcode } = error as NodeJS.ErrnoException & { errcode?: number };
  if (code === 'ENOSPC' || code === 'EDQUOT' || errcode === SQLITE_FULL) {
    const message = 'The disk is full. Free some space and run the same command again: it will resume.';
    return new BitpressError('system', message, { cause: error });
  }
  return syscall || errcode ? new BitpressError('system', error.message, { cause: error }) : error;
}

/** A list for a message, cut short when it is long. */
export function listOf(items: readonly string[], most = 8): string {
  const shown = items.slice(0, most).join(', ');
  return items.length > most ? `${shown} and ${items.length - most} more` : shown;
}
