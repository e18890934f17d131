// All that crosses the queue. Orders go out as BullMQ jobs, and replies come back on a list for each job.
import { hash } from 'node:crypto';
import { deserialize, serialize } from 'node:v8';
import { z } from 'zod';
import { kernelBinary } from '../codecs/kernels.ts';
import type { TileTask } from '../engine/run-tile.ts';
import { BitpressError } from '../runtime/errors.ts';
import { VERSION } from '../runtime/version.ts';

/** Goes up with any change to these messages. */
const FORMAT = 1;

/** Two processes with the same build understand each other, and encode a tile to the same bytes. */
export const BUILD = `${VERSION}+${FORMAT}.${hash('sha256', kernelBinary()).slice(0, 8)}`;

export const PREFIX = 'bitpress';
/** Each build has a queue of its own, so no tile can reach a worker of another. */
export const TILE_QUEUE = `tiles-${BUILD}`;
export const repliesKey = (job: string) => `${PREFIX}:replies:${job}`;

/** A BullMQ job's data. The addresses are outside the packed order, so that an unreadable one can be answered. */
export const envelope = z.object({ job: z.uuid(), tile: z.int(), order: z.string() });
export type Envelope = z.infer<typeof envelope>;

const count = z.int().nonnegative();

const source = z.discriminatedUnion('kind', [
  z.object({ kind: z.literal('disk'), stamp: z.string() }),
  // It names no host: a worker asks the Hub that it is set up for, with its own token.
  z.object({ kind: z.literal('hub'), repo: z.string(), commit: z.string(), path: z.string(), size: count }),
]);
export type Source = z.infer<typeof source>;

const sink = z.looseObject({ spans: z.array(z.looseObject({ bytes: count, pieces: count })) });
const task = z.looseObject({ kind: z.literal('tile'), sinks: z.array(sink) });
const order = z.object({ task, sources: z.map(z.string(), source) });

export interface Order {
  task: TileTask;
  /** What each of the task's locations is. */
  sources: Map<string, Source>;
}

export const packOrder = (plain: Order) => serialize(plain).toString('base64');

export function unpackOrder(text: string): Order {
  try {
    return order.parse(deserialize(Buffer.from(text, 'base64'))) as unknown as Order;
  } catch {
    throw new BitpressError('system', 'The order cannot be read. Use the same version of Node on every machine.');
  }
}

const sender = { tile: z.int(), worker: z.string() };
/** The checksums of the pages that a worker fetched from the Hub, by location and page. */
const pages = z.map(z.string(), z.map(count, count));
export type Pages = z.infer<typeof pages>;

const reply = z.discriminatedUnion('kind', [
  z.object({ kind: z.literal('bytes'), ...sender, at: count, bytes: z.instanceof(Uint8Array) }),
  z.object({
    kind: z.literal('done'),
    ...sender,
    pages,
    results: z.array(z.looseObject({ checksum: count, energy: z.number(), error: z.number() })),
  }),
  z.object({
    kind: z.literal('failed'),
    ...sender,
    pages,
    error: z.object({ kind: z.enum(['usage', 'model', 'system', 'hub']), message: z.string() }),
  }),
]);
export type Reply = z.infer<typeof reply>;

export const packReply = (plain: Reply) => serialize(plain);

/** An unreadable reply is as good as a lost one, so it gives nothing. */
export function unpackReply(bytes: Uint8Array): Reply | undefined {
  try {
    return reply.parse(deserialize(bytes));
  } catch {
    return undefined;
  }
}
