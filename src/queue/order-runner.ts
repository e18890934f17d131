import type { TileResult, TileTask } from '../engine/run-tile.ts';
import { sourceSpan } from '../engine/streams.ts';
import type { ThreadPool } from '../engine/tile-runner.ts';
import type { HubClient } from '../io/hub/client.ts';
import type { HubFile } from '../io/hub/hub-file.ts';
import { isRemote } from '../io/input-file.ts';
import { BitpressError } from '../runtime/errors.ts';
import type { Context } from '../runtime/events.ts';
import type { Order, Pages, Source } from './messages.ts';
import { confine, locationHolders, stampOf } from './task-files.ts';
import { packedSinks } from './tile-bytes.ts';

/** Encodes the tiles that a worker is sent. It reads only below its root or from the Hub, and keeps nothing between tiles. */
export class OrderRunner implements AsyncDisposable {
  readonly #pool: ThreadPool;
  readonly #root: string;
  readonly #context: Context;
  #client: HubClient | undefined;

  /** `root` is a real path. */
  constructor(pool: ThreadPool, root: string, context: Context) {
    this.#pool = pool;
    this.#root = root;
    this.#context = context;
  }

  /** Writes the tile's run of bytes into the file at `path`. Even if it fails, `pages` gets all that it fetched. */
  async run({ task, sources }: Order, path: string, pages: Pages): Promise<TileResult[]> {
    const remote = new Map<string, HubFile>();
    const checked = new Map<string, string>();
    for (const [location, source] of sources) {
      if (source.kind === 'disk') checked.set(location, this.#checkLocal(location, source.stamp));
      else if (isRemote(location)) {
        const file = await this.#openRemote(source);
        remote.set(location, file);
        pages.set(location, file.pageSums);
        checked.set(location, location);
      }
    }
    for (const holder of locationHolders(task)) {
      holder.location = checked.get(holder.location as string);
      if (!holder.location) throw new BitpressError('system', 'The order reads a file that it does not list.');
    }
    await this.#fetchAhead(task, remote);
    return this.#pool.run({ ...task, sinks: packedSinks(task.sinks, path) }, (location, offset, length) =>
      (remote.get(location) as HubFile).read(offset, length),
    );
  }

  #checkLocal(location: string, stamp: string): string {
    const real = confine(location, this.#root);
    if (stampOf(real) !== stamp) throw new BitpressError('system', `Its ${location} differs from the job's file.`);
    return real;
  }

  async #openRemote({ kind, size, ...origin }: Source & { kind: 'hub' }): Promise<HubFile> {
    const [{ HubClient }, { HubFile }, { hubSettings }] = await Promise.all([
      import('../io/hub/client.ts'),
      import('../io/hub/hub-file.ts'),
      import('../io/hub/settings.ts'),
    ]);
    this.#client ??= new HubClient(hubSettings(), this.#context);
    // The job checks the hash, so the worker has no use for it.
    return new HubFile({ name: origin.path, origin, size, hash: '' }, this.#client);
  }

  /** One request before the tile takes a thread, in place of several while the thread waits. */
  async #fetchAhead(task: TileTask, remote: ReadonlyMap<string, HubFile>): Promise<void> {
    if (remote.size === 0) return;
    const { location, start, end } = sourceSpan(task, task);
    if (start < end) await remote.get(location)?.hold(start, end);
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.#client?.[Symbol.asyncDispose]();
    await this.#pool[Symbol.asyncDispose]();
  }
}
