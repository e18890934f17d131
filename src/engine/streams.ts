import { originOf } from '../checkpoint/view.ts';
import { byteLength } from '../codecs/types.ts';
import type { InputFile } from '../io/input-file.ts';
import { CHUNK_BYTES, CHUNKS_AHEAD, isStreamed, type StreamedFile } from '../io/streamed-file.ts';
import { modelError } from '../runtime/errors.ts';
import { formatSize, MiB } from '../runtime/sizes.ts';
import type { Draft } from './draft.ts';
import type { PageRecord } from './journal.ts';
import type { Tile, Work } from './tiles.ts';

/** A transposed tensor must be held whole while it streams. GPT-2 XL's largest is 41 MB. */
const LARGEST_HELD = 128 * MiB;

/** The span of source bytes that a tile reads from. */
export function sourceSpan({ view }: Work, tile: Tile): { start: number; end: number } {
  const origin = originOf(view);
  if (!origin) return { start: 0, end: 0 };
  const group = view.kind === 'transposed' ? Number.MAX_SAFE_INTEGER : view.kind === 'interleaved' ? view.group : 1;
  const at = (row: number) => origin.offset + byteLength(origin.type, Math.min(row, origin.rows) * origin.columns);
  return {
    start: at(Math.floor(tile.firstRow / group) * group),
    end: at(Math.ceil((tile.firstRow + tile.rows) / group) * group),
  };
}

/** The memory that streaming takes besides the tiles under way. */
export function streamMemory(work: readonly Work[], inputs: ReadonlyMap<string, InputFile>): number {
  let largestHeld = -1;
  for (const { view, sinks } of work) {
    const origin = originOf(view);
    if (!origin || !isStreamed(inputs.get(origin.location) as InputFile)) continue;
    const held = view.kind === 'transposed' ? byteLength(origin.type, origin.rows * origin.columns) : 0;
    if (held > LARGEST_HELD) {
      throw modelError(
        `Tensor ${sinks[0]?.tensor.name} is ${formatSize(held)} and must be transposed; the limit for that while ` +
          'streaming is 128 MiB. Download the model first.',
      );
    }
    largestHeld = Math.max(largestHeld, held);
  }
  // Spent chunks linger until the collector next runs, which it does after about 64 MiB of them.
  return largestHeld < 0 ? 0 : largestHeld + (CHUNKS_AHEAD + 2) * CHUNK_BYTES + 128 * MiB;
}

/** Ties streamed inputs to the journals, so that a hash checked now also covers the tiles of earlier runs. */
export class StreamLedger {
  readonly #drafts: readonly Draft[];
  /** How many of each begun file's pages the journals hold. */
  readonly #recordedPages = new Map<StreamedFile, number>();
  #verified: string[] = [];

  constructor(drafts: readonly Draft[]) {
    this.#drafts = drafts;
  }

  isVerified({ location }: StreamedFile): boolean {
    return this.#drafts.every(({ journal }) => journal.verified().includes(location));
  }

  begin(file: StreamedFile): void {
    for (const { journal } of this.#drafts) {
      journal.unverify(file.location);
      for (const { page, checksum } of journal.pages(file.location)) file.expectPage(page, checksum);
    }
    this.#recordedPages.set(file, 0);
  }

  async finish(file: StreamedFile): Promise<void> {
    await file.verify();
    this.#verified.push(file.location);
  }

  /** What has been learnt since the last call. */
  takeNews(): { pages: PageRecord[]; verified: string[] } {
    const pages = [...this.#recordedPages].flatMap(([file, recorded]) => {
      if (recorded === file.pageSums.size) return [];
      this.#recordedPages.set(file, file.pageSums.size);
      return [...file.pageSums]
        .slice(recorded)
        .map(([page, checksum]) => ({ location: file.location, page, checksum }));
    });
    return { pages, verified: this.#verified.splice(0) };
  }
}
