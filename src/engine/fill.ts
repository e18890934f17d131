import { narrowed } from '../checkpoint/view.ts';
import { CorruptDownload, type StreamedFile } from '../io/streamed-file.ts';
import { BitpressError } from '../runtime/errors.ts';
import type { Context } from '../runtime/events.ts';
import { progressMeter } from '../runtime/progress.ts';
import { sum } from '../runtime/sizes.ts';
import type { Draft } from './draft.ts';
import { InFlight } from './in-flight.ts';
import type { Sink, TileResult } from './run-tile.ts';
import { spansOf } from './spans.ts';
import { StreamLedger, sourceSpan } from './streams.ts';
import type { TileRunner } from './tile-runner.ts';
import { type Tile, tilesOf, type Work } from './tiles.ts';

/** Often, so that the disk works beside the threads and little is left to sync at the end. */
const COMMIT_EVERY_MS = 100;

/** A tile, and the outputs that still lack it. */
export interface PendingTile extends Tile {
  work: Work;
  sinks: Work['sinks'];
}

export function pendingTiles(works: readonly Work[], drafts: readonly Draft[]): PendingTile[] {
  return works.flatMap((work) =>
    [...tilesOf(work)].flatMap((tile) => {
      const sinks = work.sinks.filter(({ output, index }) => !drafts[output]?.recordOf(index, tile.firstRow));
      return sinks.length > 0 ? [{ ...tile, work, sinks }] : [];
    }),
  );
}

export const weightsIn = ({ rows, work }: PendingTile) => rows * work.view.columns;

/** Runs the pending tiles, keeps the journals close behind them, and has each streamed input verified. */
export class Filler {
  readonly #drafts: readonly Draft[];
  readonly #runner: TileRunner;
  readonly #context: Context;
  readonly #ledger: StreamLedger;
  readonly #running: InFlight;
  #committing: Promise<void> | undefined;
  readonly #streamed: readonly StreamedFile[];
  #advance: (weights: number, tensor: string) => void = () => {};

  constructor(drafts: readonly Draft[], streamed: readonly StreamedFile[], runner: TileRunner, context: Context) {
    this.#streamed = streamed;
    this.#drafts = drafts;
    this.#runner = runner;
    this.#context = context;
    this.#running = new InFlight(context.signal);
    this.#ledger = new StreamLedger(drafts, streamed);
  }

  async fill(works: readonly Work[], pending: readonly PendingTile[]): Promise<void> {
    const total = sum(works, ({ view }) => view.rows * view.columns);
    const unit = works.every(({ view }) => view.kind === 'stored' && view.type === 'U8') ? 'bytes' : 'weights';
    this.#advance = progressMeter({ phase: 'writing', unit }, total, total - sum(pending, weightsIn), this.#context);
    const byInput = Map.groupBy(pending, (tile) =>
      this.#streamed.length > 0 ? sourceSpan(tile.work, tile).location : '',
    );
    const timer = setInterval(() => this.#startCommit(), COMMIT_EVERY_MS);
    try {
      this.#ledger.recall();
      for (const file of this.#streamed) {
        await this.#fillFromStream(file, byInput.get(file.location) ?? []);
        byInput.delete(file.location);
      }
      for (const tile of [...byInput.values()].flat()) await this.#start(tile, 0);
    } catch (error) {
      this.#running.fail(error);
    }
    // Whatever stopped the job, the tiles under way are finished and kept.
    await this.#running[Symbol.asyncDispose]();
    clearInterval(timer);
    await this.#committing;
    await this.#startCommit();
    if (!this.#running.failure) return;
    const { error } = this.#running.failure;
    if (error instanceof CorruptDownload) for (const draft of this.#drafts) draft.forget(error.location);
    throw error;
  }

  async #fillFromStream(file: StreamedFile, tiles: readonly PendingTile[]): Promise<void> {
    if (tiles.length === 0 && this.#ledger.isVerified(file)) return;
    await this.#running.waitUntil(0);
    try {
      const located = tiles.map((tile) => ({ tile, ...sourceSpan(tile.work, tile) }));
      for (const { tile, start, end } of located.sort((a, b) => a.start - b.start)) {
        await this.#running.advance(file, start, end);
        await this.#start(tile, this.#runner.fetchesItself ? Number.POSITIVE_INFINITY : start);
      }
      await this.#running.waitUntil(0);
    } catch (error) {
      // Weights that fail their check may have been damaged on the way, and only the hash can tell.
      if (error instanceof BitpressError && error.kind === 'model') {
        await this.#running[Symbol.asyncDispose]();
        await file.verify().catch((cause) => {
          this.#running.failure = { error: cause };
        });
      }
      throw error;
    }
    await this.#ledger.finish(file);
  }

  #start(tile: PendingTile, sourceStart: number): Promise<void> {
    return this.#running.start(this.#runner.depth, sourceStart, () => this.#run(tile));
  }

  async #run(tile: PendingTile): Promise<void> {
    const { firstRow, rows, work } = tile;
    const sinks = tile.sinks.map(({ output, tensor }): Sink => {
      const path = (this.#drafts[output] as Draft).partPath(tensor.places[0]?.file ?? 0);
      return { name: tensor.name, encoding: tensor.encoding, path, spans: spansOf(tensor, tile) };
    });
    const results = await this.#runner.run({
      kind: 'tile',
      view: narrowed(work.view, firstRow, rows),
      firstRow,
      rows,
      sinks,
    });
    for (const [at, { output, index }] of tile.sinks.entries()) {
      this.#drafts[output]?.add({ ...(results[at] as TileResult), tensor: index, firstRow });
    }
    this.#advance(weightsIn(tile), sinks[0]?.name ?? '');
  }

  #startCommit(): Promise<void> {
    if (this.#committing) return this.#committing;
    // Taken together, so that no tile enters a journal ahead of the pages that it was made from.
    const { pages, verified } = this.#ledger.takeNews();
    const commits = this.#drafts.map((draft) =>
      draft.commit(pages, verified).catch((error) => this.#running.fail(error)),
    );
    this.#committing = Promise.all(commits).then(() => (this.#committing = undefined));
    return this.#committing;
  }
}
