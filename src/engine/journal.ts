import { rmSync } from 'node:fs';
import { DatabaseSync } from 'node:sqlite';
import { BitpressError } from '../runtime/errors.ts';
import type { TileResult } from './run-tile.ts';

/** The layout of the tables below. A journal of another version is for other bytes, so its job starts again. */
const JOURNAL_VERSION = 1;
const SQLITE_BUSY = 5;
const SQLITE_CORRUPT = 11;
const SQLITE_NOTADB = 26;

export interface TileRecord extends TileResult {
  /** Index into the plan's tensors. */
  tensor: number;
  firstRow: number;
}

export interface PageRecord {
  location: string;
  page: number;
  checksum: number;
}

const TABLES = `
  CREATE TABLE job (fingerprint TEXT);
  CREATE TABLE tiles (tensor INTEGER, firstRow INTEGER, checksum INTEGER, energy REAL, error REAL,
    PRIMARY KEY (tensor, firstRow));
  CREATE TABLE pages (location TEXT, page INTEGER, checksum INTEGER, PRIMARY KEY (location, page));
  CREATE TABLE verified (location TEXT PRIMARY KEY);
  PRAGMA user_version = ${JOURNAL_VERSION};`;

function openLocked(path: string): DatabaseSync {
  using onFailure = new DisposableStack();
  const database = onFailure.use(new DatabaseSync(path));
  database.exec(`
    PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; COMMIT;
    PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;`);
  onFailure.move();
  return database;
}

/** The record of one output's finished tiles. Holding it open is the output's lock, which dies with the process. */
export class Journal {
  readonly #database: DatabaseSync;

  constructor(path: string, output: string) {
    try {
      this.#database = openLocked(path);
    } catch (error) {
      const { errcode } = error as { errcode?: number };
      if (errcode === SQLITE_BUSY) {
        throw new BitpressError('system', `Another run is writing ${output}. Wait for it, or choose another output.`);
      }
      if (errcode !== SQLITE_CORRUPT && errcode !== SQLITE_NOTADB) throw error;
      // Without a journal nothing is known to be finished, which is always safe.
      for (const file of [path, `${path}-wal`]) rmSync(file, { force: true });
      this.#database = openLocked(path);
    }
  }

  #transaction(change: () => void): void {
    this.#database.exec('BEGIN');
    try {
      change();
      this.#database.exec('COMMIT');
    } finally {
      if (this.#database.isTransaction) this.#database.exec('ROLLBACK');
    }
  }

  #all<T>(query: string, ...values: string[]): T[] {
    return this.#database.prepare(query).all(...values) as T[];
  }

  /** The fingerprint of the job that this journal belongs to; undefined if it is new. */
  fingerprint(): string | undefined {
    const [{ user_version: version } = { user_version: 0 }] = this.#all<{ user_version: number }>(
      'PRAGMA user_version',
    );
    if (version !== JOURNAL_VERSION) return version === 0 ? undefined : '';
    return this.#all<{ fingerprint: string }>('SELECT fingerprint FROM job')[0]?.fingerprint;
  }

  restart(fingerprint: string): void {
    this.#transaction(() => {
      for (const { name } of this.#all<{ name: string }>("SELECT name FROM sqlite_schema WHERE type = 'table'")) {
        this.#database.exec(`DROP TABLE "${name.replaceAll('"', '""')}"`);
      }
      this.#database.exec(TABLES);
      this.#database.prepare('INSERT INTO job VALUES (?)').run(fingerprint);
    });
  }

  tiles(): TileRecord[] {
    return this.#all('SELECT * FROM tiles');
  }

  pages(location: string): PageRecord[] {
    return this.#all('SELECT * FROM pages WHERE location = ?', location);
  }

  /** The streamed inputs whose hash has vouched for every tile recorded from them. */
  verified(): string[] {
    return this.#all<{ location: string }>('SELECT location FROM verified').map(({ location }) => location);
  }

  record(tiles: readonly TileRecord[], pages: readonly PageRecord[], verified: readonly string[]): void {
    this.#transaction(() => {
      const addTile = this.#database.prepare(
        'REPLACE INTO tiles VALUES (:tensor, :firstRow, :checksum, :energy, :error)',
      );
      const addPage = this.#database.prepare('REPLACE INTO pages VALUES (:location, :page, :checksum)');
      for (const { measures: _, ...tile } of tiles) addTile.run({ ...tile });
      for (const page of pages) addPage.run({ ...page });
      for (const location of verified) this.#database.prepare('REPLACE INTO verified VALUES (?)').run(location);
    });
  }

  /** Drops all that came from an input whose download proved corrupt. */
  forget(location: string, tensors: readonly number[]): void {
    this.#transaction(() => {
      const dropTiles = this.#database.prepare('DELETE FROM tiles WHERE tensor = ?');
      for (const tensor of tensors) dropTiles.run(tensor);
      this.#database.prepare('DELETE FROM pages WHERE location = ?').run(location);
      this.#database.prepare('DELETE FROM verified WHERE location = ?').run(location);
    });
  }

  close(): void {
    if (this.#database.isOpen) this.#database.close();
  }
}
