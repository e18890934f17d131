// A job's side of the queue. The server may lose anything at any time: what has no reply and no order is sent again.
import { Queue } from 'bullmq';
import type { Redis } from 'ioredis';
import type { TileResult, TileTask } from '../engine/run-tile.ts';
import type { ResultOf, Task } from '../engine/task.ts';
import { type StartRunner, startRunner, type TileRunner } from '../engine/tile-runner.ts';
import type { InputFile } from '../io/input-file.ts';
import { isStreamed, type StreamedFile } from '../io/streamed-file.ts';
import { BitpressError } from '../runtime/errors.ts';
import { type Context, notify } from '../runtime/events.ts';
import { sum } from '../runtime/sizes.ts';
import * as messages from './messages.ts';
import { Roster } from './roster.ts';
import { QueueServer } from './server.ts';
import { locationHolders, stampOf } from './task-files.ts';
import { Unpacker } from './tile-bytes.ts';

/** Orders beyond the workers' slots, so that none waits for the next. */
const SPARE_TILES = 4;
const MOST_TILES = 2048;
const SWEEP_MS = 1000;
/** A tile that is lost this often is probably what kills its workers. */
const MOST_SENDS = 8;
/** Long enough for a server to restart. */
const LONGEST_ABSENCE_MS = 60_000;

interface Flight extends PromiseWithResolvers<TileResult[]> {
  task: TileTask;
  envelope: messages.Envelope;
  sends: number;
  sentAt: number;
  unpacker?: Unpacker;
}

const orderId = ({ envelope }: Flight) => `${envelope.job}-${envelope.tile}`;

class QueueRunner implements TileRunner {
  readonly fetchesItself = true;
  readonly #server: QueueServer;
  readonly #context: Context;
  readonly #streamed: ReadonlyMap<string, StreamedFile>;
  readonly #startLocal: () => Promise<TileRunner>;
  readonly #roster: Roster;
  readonly #orders: Queue<messages.Envelope>;
  readonly #replies: Redis;
  readonly #flights = new Map<number, Flight>();
  readonly #watchdog = setInterval(() => this.#watch(), SWEEP_MS);
  readonly #onAbort = () => this.#fail(this.#context.signal.reason);
  #local: Promise<TileRunner> | undefined;
  #failure: { error: unknown } | undefined;
  #tiles = 0;

  constructor(server: QueueServer, inputs: InputFile[], startLocal: () => Promise<TileRunner>, context: Context) {
    this.#server = server;
    this.#context = context;
    this.#streamed = new Map(inputs.filter(isStreamed).map((file) => [file.location, file]));
    this.#startLocal = startLocal;
    this.#roster = new Roster(server, 'job', 0, context);
    this.#orders = new Queue(messages.TILE_QUEUE, {
      connection: server.redis,
      prefix: messages.PREFIX,
      streams: { events: { maxLen: 100 } },
      defaultJobOptions: { removeOnComplete: true, removeOnFail: true },
    });
    // The server reports its own absence.
    this.#orders.on('error', () => {});
    this.#replies = server.connect();
    context.signal.addEventListener('abort', this.#onAbort);
  }

  /** A worker drops the orders of a job that is not on the roster, so the job joins it first. */
  async start(): Promise<void> {
    await this.#server.farewell(this.#roster.beat());
    this.#listen().catch((error) => this.#fail(this.#server.explain(error)));
  }

  /** It follows the workers as they come and go, and not the model: that bounds the server's memory. */
  get depth(): number {
    return Math.min(MOST_TILES, SPARE_TILES + sum(this.#roster.partners, ({ slots }) => slots));
  }

  async run<T extends Task>(task: T): Promise<ResultOf<T>> {
    if (task.kind === 'tile') return (await this.#dispatch(task)) as ResultOf<T>;
    this.#local ??= this.#startLocal();
    return (await this.#local).run(task);
  }

  #dispatch(task: TileTask): Promise<TileResult[]> {
    this.#context.signal.throwIfAborted();
    if (this.#failure) throw this.#failure.error;
    const locations = new Set(locationHolders(task).map(({ location }) => location as string));
    const sources = new Map(locations.values().map((location) => [location, this.#describe(location)]));
    // Where the output lies is no business of a worker's.
    const order = messages.packOrder({
      task: { ...task, sinks: task.sinks.map((sink) => ({ ...sink, path: '' })) },
      sources,
    });
    const envelope = { job: this.#roster.self.id, tile: this.#tiles++, order };
    const flight = { ...Promise.withResolvers<TileResult[]>(), task, envelope, sends: 0, sentAt: 0 };
    this.#flights.set(envelope.tile, flight);
    this.#send(flight);
    return flight.promise;
  }

  #describe(location: string): messages.Source {
    const file = this.#streamed.get(location);
    return file ? { kind: 'hub', ...file.origin, size: file.size } : { kind: 'disk', stamp: stampOf(location) };
  }

  #send(flight: Flight): void {
    if (flight.sends++ === MOST_SENDS) {
      const tile = `Tensor ${flight.task.sinks[0]?.name}, from row ${flight.task.firstRow}`;
      const message = `${tile}: ${MOST_SENDS} tries brought no sound reply. See whether the workers run out of memory, and run the same command again.`;
      this.#fail(new BitpressError('system', message));
      return;
    }
    flight.sentAt = performance.now();
    this.#orders
      .add('tile', flight.envelope, { jobId: orderId(flight) })
      .catch((error) => this.#fail(this.#server.explain(error)));
  }

  async #listen(): Promise<void> {
    for (let sweptAt = performance.now(); !this.#failure;) {
      await this.#receive();
      if (performance.now() - sweptAt < SWEEP_MS) continue;
      await this.#sweep();
      sweptAt = performance.now();
    }
  }

  /** Takes the next reply, if one comes soon. */
  async #receive(): Promise<boolean> {
    const popped = await this.#replies.blpopBuffer(messages.repliesKey(this.#roster.self.id), SWEEP_MS / 2000);
    const reply = popped && messages.unpackReply(popped[1]);
    const flight = reply && this.#flights.get(reply.tile);
    try {
      if (flight) this.#take(flight, reply);
    } catch (error) {
      this.#fail(error);
    }
    return popped !== null;
  }

  #take(flight: Flight, reply: messages.Reply): void {
    if (reply.kind === 'part') {
      // A tile may be run twice, and then starts over.
      if (reply.at === 0) flight.unpacker = new Unpacker(flight.task.sinks);
      if (reply.at === flight.unpacker?.received) flight.unpacker.write(reply.bytes);
      return;
    }
    // This ties what the worker fetched to the stream whose hash is checked here.
    for (const [location, sums] of reply.pages)
      for (const [page, checksum] of sums) this.#streamed.get(location)?.expectPage(page, checksum);
    if (reply.kind === 'failed') {
      const { kind, message } = reply.error;
      throw new BitpressError(kind, kind === 'model' ? message : `The worker on ${reply.worker} failed: ${message}`);
    }
    // Damaged bytes are left for the sweep, like lost ones.
    if (!(flight.unpacker ?? new Unpacker(flight.task.sinks)).matches(reply.results)) return;
    this.#flights.delete(reply.tile);
    flight.resolve(reply.results);
  }

  /** Sends again each tile that the queue no longer holds and that no reply settles. */
  async #sweep(): Promise<void> {
    const old = [...this.#flights.values()].filter(({ sentAt }) => performance.now() - sentAt > SWEEP_MS);
    const states = await Promise.all(old.map((flight) => this.#orders.getJobState(orderId(flight))));
    const gone = old.filter((_, at) => states[at] === 'unknown');
    if (gone.length === 0) return;
    // A worker replies before its order is removed, so any reply to these is on the list by now.
    let waiting = await this.#server.redis.llen(messages.repliesKey(this.#roster.self.id));
    while (waiting > 0 && (await this.#receive())) waiting--;
    for (const flight of gone) if (!this.#failure && this.#flights.has(flight.envelope.tile)) this.#send(flight);
  }

  #watch(): void {
    const { label, absentMs } = this.#server;
    if (absentMs > LONGEST_ABSENCE_MS) {
      const message = `The queue at ${label} has been out of reach for a minute. Run the same command again when it is back: it will resume.`;
      this.#fail(new BitpressError('system', message));
    } else if (absentMs === 0 && this.#flights.size > 0 && this.#roster.partners.length === 0) {
      notify(this.#context, `Waiting for a worker. Start one with: bitpress worker --queue ${label} --root FOLDER`);
    }
  }

  /** Gives up all tiles under way at once, because the workers that hold them may never answer. */
  #fail(error: unknown): void {
    this.#failure ??= { error };
    for (const flight of this.#flights.values()) {
      flight.reject(this.#failure.error);
      // A worker drops any order that stays, once the job has left the roster.
      this.#orders.remove(orderId(flight)).catch(() => {});
    }
    this.#flights.clear();
  }

  async [Symbol.asyncDispose](): Promise<void> {
    this.#fail(new Error('The job has ended.'));
    clearInterval(this.#watchdog);
    this.#context.signal.removeEventListener('abort', this.#onAbort);
    this.#replies.disconnect();
    await this.#roster[Symbol.asyncDispose]();
    const replies = messages.repliesKey(this.#roster.self.id);
    await this.#server.farewell(Promise.all([this.#server.redis.del(replies), this.#orders.close()]));
    await (await this.#local)?.[Symbol.asyncDispose]();
  }
}

/** Connects now, so that a wrong address is refused before any slow work. The runners send their tiles to workers. */
export async function openQueue(url: string, context: Context, resources: AsyncDisposableStack): Promise<StartRunner> {
  const server = resources.use(await QueueServer.open(url, context));
  return async (weights, threads, files) => {
    const inputs = [...files];
    const runner = new QueueRunner(server, inputs, () => startRunner(weights, threads, inputs), context);
    await runner.start();
    return runner;
  };
}
