import { setFlagsFromString } from 'node:v8';
import { Redis, type RedisOptions } from 'ioredis';
import { BitpressError, usageError } from '../runtime/errors.ts';
import { type Context, notify } from '../runtime/events.ts';

const RECONNECT_MS = 250;
const CONNECT_TIMEOUT_MS = 5000;
/** Longer than any blocking command waits, so only a connection that died without a word is dropped. */
const SILENCE_MS = 30_000;
/** Last words are not worth a longer wait for a server that is down. */
const FAREWELL_MS = 1000;

/** No message quotes the address, which may hold a password. */
function parseAddress(url: string): { label: string; options: RedisOptions } {
  const address = URL.parse(url);
  const wrong = () =>
    usageError('--queue must look like redis://[user:password@]host[:port][/database], or rediss:// for TLS.');
  if (!address?.hostname || !/^rediss?:$/.test(address.protocol)) throw wrong();
  if (!/^(\/\d*)?$/.test(address.pathname + address.search + address.hash)) throw wrong();
  const decoded = (text: string) => {
    try {
      return decodeURIComponent(text);
    } catch {
      throw wrong();
    }
  };
  return {
    label: `${address.protocol}//${address.host}${address.pathname}`,
    options: {
      host: address.hostname.replace(/^\[(.*)\]$/, '$1'),
      port: Number(address.port || 6379),
      db: Number(address.pathname.slice(1)),
      username: decoded(address.username),
      password: decoded(address.password) || process.env.BITPRESS_QUEUE_PASSWORD || '',
      ...(address.protocol === 'rediss:' && { tls: {} }),
    },
  };
}

/** Connections to a Redis or Valkey server. Once it has answered, commands wait out its absences. */
export class QueueServer implements Disposable {
  /** Its address without the user and the password. */
  readonly label: string;
  /** For commands that do not block. */
  readonly redis: Redis;
  readonly #options: RedisOptions;
  readonly #connections: Redis[] = [];
  #hasAnswered = false;
  #lostAt: number | undefined;

  private constructor(url: string) {
    ({ label: this.label, options: this.#options } = parseAddress(url));
    this.redis = this.connect();
  }

  static async open(url: string, context: Context): Promise<QueueServer> {
    // Otherwise the client's short-lived buffers set off a full collection every few tiles.
    setFlagsFromString('--external-memory-accounted-in-global-limit');
    const server = new QueueServer(url);
    const { redis, label } = server;
    const { promise, resolve, reject } = Promise.withResolvers<void>();
    redis.once('ready', resolve).once('error', reject);
    redis.once('end', () => reject(new Error('it closed the connection')));
    try {
      await promise;
    } catch (error) {
      server[Symbol.dispose]();
      const { message, code } = error as NodeJS.ErrnoException;
      throw new BitpressError('system', `Could not use the queue at ${label}: ${message || code}`);
    }
    server.#hasAnswered = true;
    redis.on('reconnecting', () => {
      if (server.#lostAt === undefined) notify(context, `The queue at ${label} is out of reach: trying again.`);
      server.#lostAt ??= performance.now();
    });
    redis.on('ready', () => {
      server.#lostAt = undefined;
    });
    return server;
  }

  /** Another connection, for commands that block. */
  connect(): Redis {
    const redis = new Redis({
      ...this.#options,
      connectTimeout: CONNECT_TIMEOUT_MS,
      socketTimeout: SILENCE_MS,
      disconnectTimeout: 0,
      maxRetriesPerRequest: null,
      retryStrategy: () => (this.#hasAnswered ? RECONNECT_MS : null),
    });
    // Without a listener, ioredis prints each failed try.
    redis.on('error', () => {});
    this.#connections.push(redis);
    return redis;
  }

  /** How long it has been out of reach. */
  get absentMs(): number {
    return this.#lostAt === undefined ? 0 : performance.now() - this.#lostAt;
  }

  /** A command's failure, such as a full server's refusal, in words for the user. */
  explain(error: unknown): BitpressError {
    if (error instanceof BitpressError) return error;
    return new BitpressError('system', `The queue at ${this.label} failed: ${(error as Error).message}`);
  }

  /** Waits briefly for commands that only tidy up. */
  async farewell(commands: Promise<unknown>): Promise<void> {
    const { promise: timeUp, resolve } = Promise.withResolvers<void>();
    using _ = setTimeout(resolve, FAREWELL_MS);
    await Promise.race([commands.catch(() => {}), timeUp]);
  }

  [Symbol.dispose](): void {
    for (const redis of this.#connections) redis.disconnect();
  }
}
