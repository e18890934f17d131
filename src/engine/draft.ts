import { hash } from 'node:crypto';
import * as fs from 'node:fs';
import { open } from 'node:fs/promises';
import { basename, dirname, join } from 'node:path';
import { originsOf } from '../checkpoint/view.ts';
import { readExactly } from '../io/local-file.ts';
import { type Context, notify } from '../runtime/events.ts';
import { refuseExisting } from './guards.ts';
import { Journal, type PageRecord, type TileRecord } from './journal.ts';
import type { OutputPlan, PlannedFile, PlannedTensor } from './plan.ts';
import { checksumOnDisk, spansOf } from './spans.ts';
import type { Tile } from './tiles.ts';

const JOURNAL = 'journal';
const keyOf = (tensor: number, firstRow: number) => `${tensor}:${firstRow}`;

const fileOf = ({ places }: PlannedTensor) => places[0]?.file ?? 0;

/** Where an output's work in progress is kept. The name is short, because Windows limits the length of a path. */
export function draftFolder({ path, isFolder }: Pick<OutputPlan, 'path' | 'isFolder'>): string {
  return isFolder
    ? join(path, '.bitpress-draft')
    : join(dirname(path), `.bitpress-${hash('sha256', basename(path)).slice(0, 8)}`);
}

/** An output while it is being written: a hidden folder beside or in it, with the partial files and their journal. */
export class Draft implements Disposable {
  readonly plan: OutputPlan;
  readonly journal: Journal;
  readonly #folder: string;
  readonly #force: boolean;
  readonly #done = new Map<string, TileRecord>();
  /** Files that an earlier run had already renamed when it died. */
  readonly #published = new Set<number>();
  #unsynced: TileRecord[] = [];
  #disposable = false;

  /** Takes the output's lock. */
  constructor(plan: OutputPlan, force: boolean) {
    this.plan = plan;
    this.#force = force;
    this.#folder = draftFolder(plan);
    fs.mkdirSync(this.#folder, { recursive: true });
    this.journal = new Journal(join(this.#folder, JOURNAL), plan.path);
  }

  partPath(file: number): string {
    return join(this.#folder, `${file}.part`);
  }

  /** Keeps what an earlier run of the same job left, as far as the bytes on disk still bear it out. */
  async recover(fingerprint: string, tilesOf: (tensor: number) => Iterable<Tile>, context: Context): Promise<void> {
    const earlier = this.journal.fingerprint();
    this.#disposable = earlier === undefined;
    if (earlier === fingerprint) await this.#recoverTiles(tilesOf, context);
    if (!this.#force)
      for (const [file, { path }] of this.plan.files.entries()) this.#published.has(file) || refuseExisting(path);
    if (!this.#force) for (const path of this.plan.obsolete) refuseExisting(path);
    if (earlier === fingerprint) return;
    if (earlier !== undefined) {
      notify(
        context,
        `The source, the options or bitpress changed since ${basename(this.plan.path)} was begun: starting again.`,
      );
    }
    this.#removeParts();
    this.journal.restart(fingerprint);
  }

  async #recoverTiles(tilesOf: (tensor: number) => Iterable<Tile>, context: Context): Promise<void> {
    const records = new Map(this.journal.tiles().map((record) => [keyOf(record.tensor, record.firstRow), record]));
    const byFile = Map.groupBy(this.plan.tensors.entries(), ([, tensor]) => fileOf(tensor));
    for (const [file, planned] of this.plan.files.entries()) {
      const renamed = !fs.existsSync(this.partPath(file));
      const path = renamed ? planned.path : this.partPath(file);
      if (fs.statSync(path, { throwIfNoEntry: false })?.size !== planned.size) continue;
      await using handle = await open(path, 'r');
      const sound: TileRecord[] = [];
      let whole = startsWithHeader(handle.fd, path, planned);
      for (const [index, tensor] of byFile.get(file) ?? []) {
        for (const tile of tilesOf(index)) {
          context.signal.throwIfAborted();
          const record = records.get(keyOf(index, tile.firstRow));
          if (record && record.checksum === (await checksumOnDisk(handle, spansOf(tensor, tile)))) sound.push(record);
          else whole = false;
        }
      }
      if (renamed && !whole) continue;
      if (renamed) this.#published.add(file);
      for (const record of sound) this.#done.set(keyOf(record.tensor, record.firstRow), record);
    }
  }

  /** Gives each partial file its full length and its header. */
  createParts(): void {
    for (const [file, { size, header }] of this.plan.files.entries()) {
      if (this.#published.has(file)) continue;
      const descriptor = fs.openSync(this.partPath(file), fs.constants.O_RDWR | fs.constants.O_CREAT);
      try {
        fs.ftruncateSync(descriptor, size);
        fs.writeFileSync(descriptor, header);
      } finally {
        fs.closeSync(descriptor);
      }
    }
  }

  recordOf(tensor: number, firstRow: number): TileRecord | undefined {
    return this.#done.get(keyOf(tensor, firstRow));
  }

  add(record: TileRecord): void {
    this.#done.set(keyOf(record.tensor, record.firstRow), record);
    this.#unsynced.push(record);
    this.#disposable = false;
  }

  /** Syncs the tiles that were added, and only then enters them in the journal. */
  async commit(pages: readonly PageRecord[], verified: readonly string[]): Promise<void> {
    const records = this.#unsynced;
    this.#unsynced = [];
    for (const file of new Set(records.map(({ tensor }) => fileOf(this.plan.tensors[tensor] as PlannedTensor)))) {
      await this.#sync(file);
    }
    this.journal.record(records, pages, verified);
  }

  async #sync(file: number): Promise<void> {
    await using handle = await open(this.partPath(file), 'r+');
    await handle.datasync();
  }

  forget(location: string): void {
    const tensors = this.plan.tensors.flatMap(({ view }, index) =>
      originsOf(view).some((origin) => origin.location === location) ? [index] : [],
    );
    this.journal.forget(location, tensors);
  }

  /** Gives the files their real names: the first one last, since that is the one that loaders are given. */
  async publish(): Promise<void> {
    // Until all the new files are in, nothing may look like a whole model.
    const [entry, ...rest] = this.plan.files;
    const stale = entry && rest.length > 0 && !this.#published.has(0) ? [entry.path] : [];
    if (this.#force) for (const path of [...stale, ...this.plan.obsolete]) fs.rmSync(path, { force: true });
    for (const [file, { path }] of [...this.plan.files.entries()].reverse()) {
      if (this.#published.has(file)) continue;
      await this.#sync(file);
      if (!this.#force) refuseExisting(path);
      fs.mkdirSync(dirname(path), { recursive: true });
      fs.renameSync(this.partPath(file), path);
    }
  }

  /** Marks the hidden folder for removal, because the job is finished or can never be. */
  discard(): void {
    this.#disposable = true;
  }

  #removeParts(): void {
    for (const name of fs.readdirSync(this.#folder)) if (name.endsWith('.part')) fs.rmSync(join(this.#folder, name));
  }

  [Symbol.dispose](): void {
    if (this.#disposable) this.#removeParts();
    this.journal.close();
    if (!this.#disposable) return;
    fs.rmSync(this.#folder, { recursive: true, force: true });
    if (this.plan.isFolder && fs.readdirSync(this.plan.path).length === 0) fs.rmdirSync(this.plan.path);
  }
}

function startsWithHeader(descriptor: number, path: string, { header }: PlannedFile): boolean {
  const start = Buffer.alloc(header.length);
  readExactly(descriptor, path, 0, start);
  return start.equals(header);
}
