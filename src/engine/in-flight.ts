import type { StreamedFile } from '../io/streamed-file.ts';

/** The tasks under way. The first failure stops new ones from starting. */
export class InFlight implements AsyncDisposable {
  failure: { error: unknown } | undefined;
  readonly #signal: AbortSignal;
  /** Each with the offset at which its source bytes start. */
  readonly #running = new Map<Promise<void>, number>();

  constructor(signal: AbortSignal) {
    this.#signal = signal;
  }

  fail(error: unknown): void {
    this.failure ??= { error };
  }

  async waitUntil(mostRunning: number): Promise<void> {
    while (this.#running.size > mostRunning) await Promise.race(this.#running.keys());
    if (this.failure) throw this.failure.error;
    this.#signal.throwIfAborted();
  }

  /** Moves a stream on to `end`, and keeps at hand all that the tasks under way may still read. */
  advance(file: StreamedFile, start: number, end: number): Promise<void> {
    return file.advance(end, end - Math.min(start, ...this.#running.values()));
  }

  /** Starts a task once fewer than `depth` are under way. */
  async start(depth: number, sourceStart: number, task: () => Promise<void>): Promise<void> {
    await this.waitUntil(depth - 1);
    const running: Promise<void> = task()
      .catch((error) => this.fail(error))
      .finally(() => this.#running.delete(running));
    this.#running.set(running, sourceStart);
  }

  /** Waits for those under way, whatever becomes of them. */
  async [Symbol.asyncDispose](): Promise<void> {
    await Promise.all(this.#running.keys());
  }
}
