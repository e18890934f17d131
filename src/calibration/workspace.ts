import { createHash } from 'node:crypto';
import * as fs from 'node:fs';
import { open } from 'node:fs/promises';
import { join } from 'node:path';
import { Journal } from '../engine/journal.ts';
import type { InputFile } from '../io/input-file.ts';
import { type Context, notify } from '../runtime/events.ts';
import { sum } from '../runtime/sizes.ts';
import { VERSION } from '../runtime/version.ts';

const JOURNAL = 'journal';

/** Differs whenever the settings or any of the files do. */
export function runFingerprint(inputs: readonly InputFile[], tokens: Uint32Array, settings: unknown): string {
  const versions = inputs.map(({ location, version }) => [location, version]).sort();
  return createHash('sha256')
    .update(JSON.stringify([VERSION, versions, settings]))
    .update(tokens)
    .digest('hex');
}

/** A hidden, locked folder for a run through a model's layers. What is marked in it outlasts a crash. */
export class Workspace implements Disposable {
  readonly folder: string;
  readonly #journal: Journal;
  #isSpent = false;

  constructor(folder: string, label: string, fingerprint: string, context: Context) {
    this.folder = folder;
    fs.mkdirSync(folder, { recursive: true });
    this.#journal = new Journal(this.path(JOURNAL), label);
    const earlier = this.#journal.fingerprint();
    if (earlier === fingerprint) return;
    if (earlier !== undefined)
      notify(context, `The model, the text or the options changed since ${label} was begun: starting again.`);
    this.clear();
    this.#journal.restart(fingerprint);
  }

  path(name: string): string {
    return join(this.folder, name);
  }

  has(mark: string): boolean {
    return fs.existsSync(this.path(`${mark}.done`));
  }

  /** Syncs the files, and only then records that they are whole. */
  async mark(mark: string, paths: readonly string[]): Promise<void> {
    for (const path of paths) {
      await using file = await open(path, 'r+');
      await file.datasync();
    }
    fs.writeFileSync(this.path(`${mark}.done`), '');
  }

  /** Removes its files, but for those that are `kept`. */
  clear(kept = /^$/): void {
    for (const name of fs.readdirSync(this.folder))
      if (!name.startsWith(JOURNAL) && !kept.test(name)) fs.rmSync(this.path(name));
  }

  unmark(mark: string): void {
    fs.rmSync(this.path(`${mark}.done`), { force: true });
  }

  /** What its files take. */
  bytes(): number {
    return sum(fs.readdirSync(this.folder), (name) => fs.statSync(this.path(name)).size);
  }

  /** For when the run is finished, or can never be. */
  discard(): void {
    this.#isSpent = true;
  }

  [Symbol.dispose](): void {
    const isEmpty = !fs.readdirSync(this.folder).some((name) => name.endsWith('.done'));
    this.#journal.close();
    if (this.#isSpent || isEmpty) fs.rmSync(this.folder, { recursive: true, force: true });
  }
}
