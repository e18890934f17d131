// All that crosses the queue. Orders go out as BullMQ jobs, and replies come back on a list for each job.
import { hash } from 'node:crypto';
import { deserialize, serialize } from 'node:v8';
import { z } from 'zod';
import { kernelBinary } from '../codecs/kernels.ts';
import type { TileTask } from '../engine/run-tile.ts';
import { BitpressError } from '../runtime/errors.ts';
import { VERSION } from '../runtime/version.ts';

/** Goes up with any change to these messages. */
const FORMAT = 2;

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

/** The checksums of the pages that a worker fetched from the Hub, by location and page. */
const pages = z.map(z.string(), z.map(count, count));
export type Pages = z.infer<typeof pages>;

const outcome = z.discriminatedUnion('kind', [
  z.object({
    kind: z.literal('done'),
    pages,
    results: z.array(z.looseObject({ checksum: count, energy: z.number(), error: z.number() })),
  }),
  z.object({
    kind: z.literal('failed'),
    pages,
    worker: z.string(),
    error: z.object({ kind: z.enum(['usage', 'model', 'system', 'hub']), message: z.string() }),
  }),
]);
export type Outcome = z.infer<typeof outcome>;

/** Any number of parts of a tile's bytes, and then its outcome. */
export type Reply = { tile: number } & ({ kind: 'part'; at: number; bytes: Uint8Array } | Outcome);

/**
 * A reply starts with two 64-bit floats: its tile, and a part's place in the tile's bytes. A part's bytes follow as they
 * are, because each copy of them brings the next full garbage collection nearer.
 */
export const HEAD_BYTES = 16;
const NOT_A_PART = -1;

/** Fills in the head of a reply whose bytes are already in place. */
export function withHead(reply: Buffer, tile: number, at: number): Buffer {
  reply.writeDoubleLE(tile, 0);
  reply.writeDoubleLE(at, 8);
  return reply;
}

export const packOutcome = (tile: number, plain: Outcome) =>
  withHead(Buffer.concat([Buffer.alloc(HEAD_BYTES), serialize(plain)]), tile, NOT_A_PART);

/** An unreadable reply is as good as a lost one, so it gives nothing. */
export function unpackReply(reply: Buffer): Reply | undefined {
  try {
    const [tile, at, bytes] = [reply.readDoubleLE(0), reply.readDoubleLE(8), reply.subarray(HEAD_BYTES)];
    return at === NOT_A_PART ? { tile, ...outcome.parse(deserialize(bytes)) } : { tile, kind: 'part', at, bytes };
  } catch {
    return undefined;
  }
}
