import { randomUUID } from 'node:crypto';
import { hostname } from 'node:os';
import { z } from 'zod';
import { type Context, notify } from '../runtime/events.ts';
import { BUILD, PREFIX } from './messages.ts';
import type { QueueServer } from './server.ts';

/** Every build reads this key, so its entries may gain fields but never lose any. */
const KEY = `${PREFIX}:roster`;
const BEAT_MS = 1000;
/** A member that has been silent for this long is taken for dead. */
const LEASE_MS = 10_000;

const member = z.object({
  id: z.string(),
  role: z.enum(['job', 'worker']),
  name: z.string(),
  build: z.string(),
  /** How many tiles it takes at once. */
  slots: z.int().nonnegative(),
});
export type Member = z.infer<typeof member>;

function parseMember(entry: string): Member[] {
  try {
    return [member.parse(JSON.parse(entry))];
  } catch {
    return [];
  }
}

/** This process's place among the jobs and workers that are alive. */
export class Roster implements AsyncDisposable {
  readonly self: Member;
  /** The members of the other role that have this build. */
  partners: Member[] = [];
  readonly #server: QueueServer;
  readonly #context: Context;
  readonly #timer: NodeJS.Timeout;
  #beating: Promise<void> | undefined;

  constructor(server: QueueServer, role: Member['role'], slots: number, context: Context) {
    this.self = { id: randomUUID(), role, name: `${hostname()}:${process.pid}`, build: BUILD, slots };
    this.#server = server;
    this.#context = context;
    // A missed beat is made up by the next.
    this.#timer = setInterval(() => {
      this.#beating ??= this.beat()
        .catch(() => {})
        .then(() => (this.#beating = undefined));
    }, BEAT_MS);
  }

  /** Renews this member's lease, and looks at the others. Time is the server's, since machines' clocks differ. */
  async beat(): Promise<void> {
    const { redis } = this.#server;
    const [seconds, microseconds] = await redis.time();
    const now = Number(seconds) * 1000 + Number(microseconds) / 1000;
    const [entries] = await Promise.all([
      redis.zrangebyscore(KEY, now, '+inf'),
      redis.zremrangebyscore(KEY, '-inf', now),
      redis.zadd(KEY, now + LEASE_MS, JSON.stringify(this.self)),
      redis.pexpire(KEY, LEASE_MS),
    ]);
    const others = entries.flatMap(parseMember).filter(({ role }) => role !== this.self.role);
    this.partners = others.filter(({ build }) => build === BUILD);
    for (const { role, name, build } of others) {
      if (build === BUILD) continue;
      const advice = 'Install the same version on every machine.';
      notify(this.#context, `The ${role} on ${name} is refused: it runs bitpress ${build}, not ${BUILD}. ${advice}`);
    }
  }

  async has(partner: string): Promise<boolean> {
    const isListed = () => this.partners.some(({ id }) => id === partner);
    if (!isListed()) await this.beat();
    return isListed();
  }

  async [Symbol.asyncDispose](): Promise<void> {
    clearInterval(this.#timer);
    const leave = async () => {
      await this.#beating;
      await this.#server.redis.zrem(KEY, JSON.stringify(this.self));
    };
    await this.#server.farewell(leave());
  }
}
