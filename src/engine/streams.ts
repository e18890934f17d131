import { originsOf, type StoredView, sizeOf, type View } from '../checkpoint/view.ts';
import { byteLength } from '../codecs/types.ts';
import type { InputFile } from '../io/input-file.ts';
import { CHUNK_BYTES, CHUNKS_AHEAD, isStreamed, type StreamedFile } from '../io/streamed-file.ts';
import { modelError } from '../runtime/errors.ts';
import { formatSize, MiB } from '../runtime/sizes.ts';
import type { Draft } from './draft.ts';
import type { PageRecord } from './journal.ts';
import type { Tile, Work } from './tiles.ts';

/** The most of one tensor that is held while it streams. GPT-2 XL's largest is 41 MB. */
const LARGEST_HELD = 128 * MiB;

const bytesOf = (origin: StoredView) => byteLength(origin.type, sizeOf(origin));

/** Whether the bulk of a view's data is read by columns. */
function isReadAcross(view: View): boolean {
  return view.kind === 'transposed' || ('of' in view && isReadAcross(view.of));
}

/** About which source bytes a tile reads. A read outside them still works, but is fetched a second time. */
export function sourceSpan({ view, offset, isOneTile }: Work, tile: Tile): { start: number; end: number } {
  const bytes = bytesOf(originsOf(view)[0] as StoredView);
  if (isOneTile && bytes > LARGEST_HELD) return { start: offset, end: offset };
  const group = isReadAcross(view) ? view.rows : view.kind === 'interleaved' ? view.group : 1;
  const at = (row: number) => offset + Math.ceil((bytes / view.rows) * Math.min(row, view.rows));
  return {
    start: at(Math.floor(tile.firstRow / group) * group),
    end: at(Math.ceil((tile.firstRow + tile.rows) / group) * group),
  };
}

/** The streamed inputs that any tile reads from, in the order of their first use. */
export function streamedInputs(works: readonly Work[], inputs: ReadonlyMap<string, InputFile>): StreamedFile[] {
  const locations = new Set(works.flatMap(({ view }) => originsOf(view).map(({ location }) => location)));
  return [...locations].map((location) => inputs.get(location) as InputFile).filter(isStreamed);
}

/** The memory that streaming takes: once, and for each tile under way. */
export function streamMemory(
  works: readonly Work[],
  inputs: ReadonlyMap<string, InputFile>,
): { shared: number; perTile: number } {
  const streamed = new Set(streamedInputs(works, inputs).map(({ location }) => location));
  let [heldOnce, perTile] = [0, CHUNK_BYTES];
  for (const { view, sinks, location, isOneTile } of works) {
    if (!streamed.has(location)) continue;
    const bytes = bytesOf(originsOf(view)[0] as StoredView);
    if (isReadAcross(view) && bytes > LARGEST_HELD) {
      throw modelError(
        `Tensor ${sinks[0]?.tensor.name} is ${formatSize(bytes)} and must be transposed; the limit for that while ` +
          'streaming is 128 MiB. Download the model first.',
      );
    }
    if (isReadAcross(view)) heldOnce = Math.max(heldOnce, bytes);
    if (isOneTile && bytes <= LARGEST_HELD) perTile = Math.max(perTile, bytes);
  }
  // Spent chunks linger until the collector next runs, which it does after about 64 MiB of them.
  return streamed.size === 0
    ? { shared: 0, perTile: 0 }
    : { shared: heldOnce + (CHUNKS_AHEAD + 2) * CHUNK_BYTES + 128 * MiB, perTile };
}

/** Ties streamed inputs to the journals, so that a hash checked in one run also covers the tiles of any other. */
export class StreamLedger {
  readonly #drafts: readonly Draft[];
  /** How many of each file's pages the journals hold. */
  readonly #recordedPages: Map<StreamedFile, number>;
  #verified: string[] = [];

  constructor(drafts: readonly Draft[], files: readonly StreamedFile[]) {
    this.#drafts = drafts;
    this.#recordedPages = new Map(files.map((file) => [file, 0]));
  }

  /** From now on, a page that differs from what an earlier run saw is a corrupt download. */
  recall(): void {
    for (const file of this.#recordedPages.keys()) {
      for (const { journal } of this.#drafts)
        for (const { page, checksum } of journal.pages(file.location)) file.expectPage(page, checksum);
    }
  }

  isVerified({ location }: StreamedFile): boolean {
    return this.#drafts.every(({ journal }) => journal.verified().includes(location));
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
