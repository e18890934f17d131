// A worker's side of the queue.
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { closeSync, mkdtempDisposableSync, openSync, readSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { Worker } from 'bullmq';
import { startPool } from '../engine/tile-runner.ts';
import { BitpressError, explainSystemError } from '../runtime/errors.ts';
import { type Context, notify } from '../runtime/events.ts';
import { MiB } from '../runtime/sizes.ts';
import * as messages from './messages.ts';
import { OrderRunner } from './order-runner.ts';
import { Roster } from './roster.ts';
import { QueueServer } from './server.ts';

/** While a thread encodes one tile, the next is fetched or the last is sent. */
const SLOTS_PER_THREAD = 2;
/** Threads do the encoding, so the lock is renewed on time, and a dead worker's tiles can move on soon. */
const LOCK_MS = 4000;
const STALL_CHECK_MS = 1000;

/** A tensor that is one tile may be larger than the server's memory, so bytes go in parts and wait for room. */
const PART_BYTES = 2 * MiB;
const MOST_REPLIES_WAITING = 32;
const ROOM_CHECK_MS = 20;
/** The replies to a job that was killed go after this long. */
const REPLY_LIFE_MS = 60_000;

export interface Served {
  tiles: number;
  weights: number;
}

interface Station {
  server: QueueServer;
  roster: Roster;
  runner: OrderRunner;
  scratch: string;
  spareBuffers: Buffer[];
  served: Served;
  context: Context;
}

async function post({ server: { redis }, roster }: Station, job: string, reply: Buffer): Promise<void> {
  const key = messages.repliesKey(job);
  let [waiting] = await Promise.all([redis.rpush(key, reply), redis.pexpire(key, REPLY_LIFE_MS)]);
  while (waiting > MOST_REPLIES_WAITING) {
    if (!(await roster.has(job))) throw new Error('The job has ended.');
    await sleep(ROOM_CHECK_MS);
    waiting = await redis.llen(key);
  }
}

async function postParts(station: Station, { job, tile }: messages.Envelope, descriptor: number): Promise<void> {
  const buffer = station.spareBuffers.pop() ?? Buffer.alloc(messages.HEAD_BYTES + PART_BYTES);
  for (let at = 0; ;) {
    const length = readSync(descriptor, buffer, messages.HEAD_BYTES, PART_BYTES, at);
    if (length === 0) break;
    await post(station, job, messages.withHead(buffer.subarray(0, messages.HEAD_BYTES + length), tile, at));
    at += length;
  }
  station.spareBuffers.push(buffer);
}

/** An order that ends without a reply is sent again by its job. */
async function answer(station: Station, envelope: messages.Envelope): Promise<void> {
  const { roster, runner, served, context } = station;
  const { job, tile } = envelope;
  if (!(await roster.has(job))) return;
  const pages: messages.Pages = new Map();
  try {
    const order = messages.unpackOrder(envelope.order);
    using held = new DisposableStack();
    const path = held.adopt(join(station.scratch, randomUUID()), (made) => rmSync(made, { force: true }));
    const descriptor = held.adopt(openSync(path, 'w+'), closeSync);
    const results = (await runner.run(order, path, pages)).map((result) => ({ ...result }));
    await postParts(station, envelope, descriptor);
    await post(station, job, messages.packOutcome(tile, { kind: 'done', pages, results }));
    served.tiles++;
    served.weights += order.task.rows * order.task.view.columns;
  } catch (thrown) {
    if (context.signal.aborted || !(await roster.has(job))) return;
    const error = explainSystemError(thrown);
    const { kind, message } =
      error instanceof BitpressError ? error : { kind: 'system' as const, message: `Unexpected failure: ${error}` };
    notify(context, `A tile failed: ${message}`);
    const worker = roster.self.name;
    await post(station, job, messages.packOutcome(tile, { kind: 'failed', pages, worker, error: { kind, message } }));
  }
}

/** Encodes any job's tiles until the signal is aborted, and then finishes those that it holds. */
export async function serve(url: string, root: string, threads: number, context: Context): Promise<Served> {
  using server = await QueueServer.open(url, context);
  using scratch = mkdtempDisposableSync(join(tmpdir(), 'bitpress-worker-'));
  await using runner = new OrderRunner(await startPool(threads), root, context);
  await using roster = new Roster(server, 'worker', SLOTS_PER_THREAD * threads, context);
  await roster.beat().catch((error) => Promise.reject(server.explain(error)));
  const served = { tiles: 0, weights: 0 };
  const station = { server, roster, runner, scratch: scratch.path, spareBuffers: [], served, context };
  const held = new Set<Promise<void>>();
  const worker = new Worker(
    messages.TILE_QUEUE,
    ({ data }) => {
      const answering = answer(station, messages.envelope.parse(data)).finally(() => held.delete(answering));
      held.add(answering);
      return answering;
    },
    {
      connection: server.connect(),
      prefix: messages.PREFIX,
      concurrency: roster.self.slots,
      lockDuration: LOCK_MS,
      stalledInterval: STALL_CHECK_MS,
      // The job counts how often a tile is lost.
      maxStalledCount: 0,
      runRetryDelay: STALL_CHECK_MS,
      drainDelay: 1,
    },
  );
  // The server reports its own absence, and a lock that was lost in it costs only a second run of the tile.
  worker.on('error', () => {});
  notify(context, `Taking tiles from ${server.label} on ${threads} thread${threads > 1 ? 's' : ''}, within ${root}.`);

  if (!context.signal.aborted) await once(context.signal, 'abort');
  await worker.pause(true);
  while (held.size > 0 && server.absentMs === 0) await server.farewell(Promise.allSettled(held));
  await server.farewell(worker.close(true));
  return served;
}
