import { setTimeout as sleep } from 'node:timers/promises';
import { EnvHttpProxyAgent, fetch, Headers, type Response } from 'undici';
import { BitpressError } from '../../runtime/errors.ts';
import { type Context, notify } from '../../runtime/events.ts';
import type { HubSettings } from './settings.ts';

/** With doubling pauses, these span about two minutes. */
const TRIES = 10;
const LONGEST_PAUSE_MS = 300_000;

/** The Hub answered, and the answer is no. */
export class HubRefusal extends BitpressError {}

/** A reply that a later try may put right. */
export class BadReply extends Error {
  readonly pauseMs: number | undefined;

  constructor(message: string, pauseMs?: number) {
    super(message);
    this.pauseMs = pauseMs;
  }
}

function requestedPause(response: Response): number | undefined {
  const seconds = response.headers.get('retry-after') ?? /\bt=(\d+)/.exec(response.headers.get('ratelimit') ?? '')?.[1];
  return seconds && /^\d+$/.test(seconds) ? Number(seconds) * 1000 : undefined;
}

function reasonOf(error: unknown): string {
  const { message, cause } = error as Error;
  return (cause instanceof Error && (cause.message || (cause as NodeJS.ErrnoException).code)) || message;
}

export class HubClient implements AsyncDisposable {
  readonly settings: HubSettings;
  readonly #context: Context;
  readonly #closing = new AbortController();
  readonly #signal: AbortSignal;
  readonly #agent: EnvHttpProxyAgent;

  constructor(settings: HubSettings, context: Context) {
    this.settings = settings;
    this.#context = context;
    this.#signal = AbortSignal.any([context.signal, this.#closing.signal]);
    this.#agent = new EnvHttpProxyAgent({ headersTimeout: settings.timeoutMs, bodyTimeout: settings.timeoutMs });
  }

  /**
   * One try, which throws only if a later one may do better. The token goes to the endpoint's origin only:
   * fetch drops it on a redirect elsewhere.
   */
  async send(url: string, { method, body, headers: own }: RequestInit = {}): Promise<Response> {
    const { token, endpoint } = this.settings;
    const headers = new Headers(own as Record<string, string>);
    const isHub = (address: string) => new URL(address).origin === new URL(endpoint).origin;
    if (token && isHub(url)) headers.set('authorization', `Bearer ${token}`);
    const response = await fetch(url, {
      method,
      body: body as string,
      headers,
      dispatcher: this.#agent,
      signal: this.#signal,
    });
    const { status } = response;
    // A refusal from storage, after a redirect, is usually an expired link; the next try gets a fresh one.
    if (response.ok || !(status === 408 || status === 429 || status >= 500 || (isHub(url) && !isHub(response.url))))
      return response;
    await response.body?.cancel();
    throw new BadReply(`the server answered ${status}`, requestedPause(response));
  }

  async get(url: string, subject: string, headers: Record<string, string> = {}): Promise<Response> {
    const response = await this.send(url, { headers });
    if (response.ok) return response;
    await response.body?.cancel();
    const [{ status }, { token }] = [response, this.settings];
    const advice =
      status === 404
        ? 'Check the spelling of the name and the revision.'
        : `Check the name. If the model is private or gated, ${
            token ? 'check that your token has access to it' : 'set HF_TOKEN or run "hf auth login"'
          }.`;
    throw new HubRefusal('hub', `The Hub answered ${status} for ${subject}. ${advice}`);
  }

  /** Repeats `attempt` with growing pauses until it succeeds or the Hub refuses. */
  async retrying<T>(subject: string, attempt: () => Promise<T>, tries = TRIES, verb = 'fetch'): Promise<T> {
    for (let tried = 1; ; tried++) {
      try {
        return await attempt();
      } catch (error) {
        this.#signal.throwIfAborted();
        if (error instanceof BitpressError) throw error;
        const reason = reasonOf(error);
        if (tried >= tries) {
          const message = `Could not ${verb} ${subject}: ${reason}. Check the connection and run the same command again.`;
          throw new BitpressError('hub', message, { cause: error });
        }
        const asked = error instanceof BadReply ? error.pauseMs : undefined;
        const pause = Math.min(LONGEST_PAUSE_MS, asked ?? this.settings.backOffMs * 2 ** (tried - 1));
        if (pause >= 1000) notify(this.#context, `${subject}: ${reason}; trying again in ${pause / 1000} s.`);
        await sleep(pause, undefined, { signal: this.#signal });
      }
    }
  }

  /** Exactly these bytes of a file of `size` bytes. `check` may throw a BadReply to have them fetched again. */
  range(
    file: { url: string; location: string; size: number },
    offset: number,
    length: number,
    check?: (bytes: Uint8Array) => void,
  ): Promise<Uint8Array> {
    const span = `${offset}-${offset + length - 1}`;
    return this.retrying(file.location, async () => {
      const response = await this.get(file.url, file.location, {
        range: `bytes=${span}`,
        'accept-encoding': 'identity',
      });
      const given = response.headers.get('content-range');
      const fits = response.status === 206 ? given === `bytes ${span}/${file.size}` : length === file.size;
      if (!fits) {
        await response.body?.cancel();
        throw new BadReply(`asked for bytes ${span}/${file.size} and got ${given ?? 'the whole file'}`);
      }
      const bytes = new Uint8Array(length);
      let filled = 0;
      for await (const piece of response.body ?? []) {
        if (filled + piece.length > length) throw new BadReply('the reply was longer than the range');
        bytes.set(piece, filled);
        filled += piece.length;
      }
      if (filled < length) throw new BadReply(`the reply was cut after ${filled} of ${length} bytes`);
      check?.(bytes);
      return bytes;
    });
  }

  async [Symbol.asyncDispose](): Promise<void> {
    this.#closing.abort();
    await this.#agent.destroy();
  }
}
