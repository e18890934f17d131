// What the engine offers to a plan that goes in stages, where each prepares what the rows of some tensors share.
import { basename, join, relative, sep } from 'node:path';
import type { View } from '../checkpoint/view.ts';
import type { Measures } from '../encoders/encoder.ts';
import type { Encoding } from '../encoders/index.ts';
import { Folder } from '../io/folder.ts';
import { LocalFile } from '../io/local-file.ts';
import type { Context } from '../runtime/events.ts';
import { type Draft, draftFolder } from './draft.ts';
import { Filler } from './fill.ts';
import type { PlannedTensor } from './plan.ts';
import type { TileRunner } from './tile-runner.ts';
import { tilesOf, type Work } from './tiles.ts';

/** One of a tensor's matrices as a stage has prepared it. The view is the whole tensor's. */
export interface StagedMatrix {
  index: number;
  firstRow: number;
  view: View;
  encoding: Encoding;
}

interface StagingSettings {
  draft: Draft;
  /** By tensor. */
  works: readonly Work[];
  runner: TileRunner;
  fingerprint: string;
  heldBytes: number;
  context: Context;
}

export class Staging {
  /** For the stages' own files. It goes when the draft does. */
  readonly folder: string;
  readonly fingerprint: string;
  /** The memory that the job holds beside the stages. */
  readonly heldBytes: number;
  readonly #settings: StagingSettings;

  constructor(settings: StagingSettings) {
    this.#settings = settings;
    this.folder = join(draftFolder(settings.draft.plan), 'stages');
    ({ fingerprint: this.fingerprint, heldBytes: this.heldBytes } = settings);
  }

  isWritten(index: number): boolean {
    const { draft, works } = this.#settings;
    return tilesOf(works[index] as Work).every(({ firstRow }) => draft.recordOf(index, firstRow));
  }

  /** The partial files under their real names. Only the tensors that are written mean anything. */
  partialFolder(): Folder {
    const { draft } = this.#settings;
    const { files, path, isFolder } = draft.plan;
    const names = files.map((file) =>
      isFolder ? relative(path, file.path).replaceAll(sep, '/') : basename(file.path),
    );
    return new Folder(path, names, (name) => new LocalFile(draft.partPath(names.indexOf(name)), name));
  }

  async sample(view: View, encoding: Encoding): Promise<Measures> {
    return (await this.#settings.runner.run({ kind: 'sample', view, encodings: [encoding] }))[0] as Measures;
  }

  /** Writes and journals the matrices, whether or not an earlier run did. Returns the sums of each one's measures. */
  async fill(matrices: readonly StagedMatrix[]): Promise<Measures[]> {
    const { draft, works, runner, context } = this.#settings;
    const tiles = matrices.map(({ index, firstRow: top, view, encoding }) => {
      const work = { ...(works[index] as Work), view };
      const sinks = [{ output: 0, index, tensor: { ...(draft.plan.tensors[index] as PlannedTensor), encoding } }];
      const own = tilesOf(work).filter(({ firstRow }) => firstRow >= top && firstRow < top + work.matrixRows);
      return own.map((tile) => ({ ...tile, work, sinks })).toArray();
    });
    await new Filler([draft], [], runner, {
      ...context,
      emit: (event) => event.type === 'notice' && context.emit(event),
    }).fill([], tiles.flat());
    return matrices.map(({ index }, at) => {
      const total: Measures = {};
      for (const { firstRow } of tiles[at] ?? [])
        for (const [name, value] of Object.entries(draft.recordOf(index, firstRow)?.measures ?? {}))
          total[name] = (total[name] ?? 0) + value;
      return total;
    });
  }
}
