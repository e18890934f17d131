import { originsOf, pickedRow, readsWhole, sizeOf, type View } from '../checkpoint/view.ts';
import { byteLength } from '../codecs/types.ts';
import type { InputFile } from '../io/input-file.ts';
import { CHUNK_BYTES, CHUNKS_AHEAD, isStreamed, type StreamedFile } from '../io/streamed-file.ts';
import { modelError } from '../runtime/errors.ts';
import { MiB, range } from '../runtime/sizes.ts';
import type { Draft } from './draft.ts';
import type { PageRecord } from './journal.ts';
import { type Tile, tilesOf, type Work } from './tiles.ts';

/** The most of one tensor that is held while it streams. GPT-2 XL's largest is 41 MB. */
const LARGEST_HELD = 128 * MiB;

interface SourceSpan {
  location: string;
  start: number;
  end: number;
}

/** Where the bulk of the data behind some of a view's values lies. */
function locate(view: View, from: number, to: number): SourceSpan {
  switch (view.kind) {
    case 'values':
      return { location: '', start: 0, end: 0 };
    case 'stored': {
      const at = (value: number) => view.offset + Math.ceil(byteLength(view.type, value));
      return { location: view.location, start: at(from), end: at(to) };
    }
    case 'transposed':
      return locate(view.of, 0, sizeOf(view));
    case 'sliced':
      return locate(view.of, from + view.firstRow * view.columns, to + view.firstRow * view.columns);
    case 'stacked': {
      const size = sizeOf(view) / view.parts.length;
      return locate(
        view.parts[Math.floor(from / size)] as View,
        from % size,
        Math.min(size, (from % size) + to - from),
      );
    }
    case 'picked': {
      const first = Math.floor(from / view.columns);
      const rows = range(Math.ceil(to / view.columns) - first).map((row) => pickedRow(view, first + row));
      const [low, high] = [rows.reduce((a, b) => Math.min(a, b)), rows.reduce((a, b) => Math.max(a, b))];
      return locate(view.of, low * view.columns, (high + 1) * view.columns);
    }
    default: {
      const ratio = sizeOf(view.of) / sizeOf(view);
      return locate(view.of, Math.floor(from * ratio), Math.ceil(to * ratio));
    }
  }
}

/** About which source bytes a tile reads. A read outside them still works, but is fetched a second time. */
export function sourceSpan({ view }: Pick<Work, 'view'>, { firstRow, rows }: Tile): SourceSpan {
  const span = locate(view, firstRow * view.columns, (firstRow + rows) * view.columns);
  return span.end - span.start > LARGEST_HELD ? { ...span, end: span.start } : span;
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
  for (const work of streamed.size > 0 ? works : []) {
    for (const tile of tilesOf(work)) {
      const { location, start, end } = sourceSpan(work, tile);
      if (!streamed.has(location)) continue;
      if (start === end && readsWhole(work.view)) {
        throw modelError(
          `Tensor ${work.sinks[0]?.tensor.name} must be transposed, and the limit for that while streaming is 128 MiB. Download the model first.`,
        );
      }
      if (work.isOneTile) perTile = Math.max(perTile, end - start);
      else heldOnce = Math.max(heldOnce, end - start - CHUNK_BYTES);
    }
  }
  // Spent chunks linger until the collector next runs, and the allocator keeps some of what they took.
  return streamed.size === 0
    ? { shared: 0, perTile: 0 }
    : { shared: heldOnce + (CHUNKS_AHEAD + 2) * CHUNK_BYTES + 176 * MiB, perTile };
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
