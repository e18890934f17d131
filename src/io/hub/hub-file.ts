import { createHash, type Hash } from 'node:crypto';
import { crc32 } from 'node:zlib';
import { BitpressError } from '../../runtime/errors.ts';
import { KiB, roundUp } from '../../runtime/sizes.ts';
import type { InputFile } from '../input-file.ts';
import { isPlainPath } from '../place.ts';
import { CHUNK_BYTES, CHUNKS_AHEAD, CorruptDownload, type HubOrigin, type StreamedFile } from '../streamed-file.ts';
import { isCommit } from './cache.ts';
import { BadReply, type HubClient } from './client.ts';

/** Reads outside the stream fetch whole pages, so that their checksums can be held against the stream's. */
const PAGE_BYTES = 256 * KiB;

const STRAY_BYTES = 16 * PAGE_BYTES;
const STRAYS_KEPT = 6;

interface Stray {
  start: number;
  end: number;
  bytes: Promise<Uint8Array>;
}

export interface HubEntry {
  name: string;
  origin: HubOrigin;
  size: number;
  /** SHA-256 for a large file; for a small one, git's SHA-1. */
  hash: string;
}

/** An origin may come from another machine, and must not lead to anything but a repo's file. */
function addressOf(endpoint: string, { repo, commit, path }: HubOrigin): string {
  if (!/^(datasets\/)?\w[\w.-]*\/\w[\w.-]*$/.test(repo) || !isCommit(commit) || !isPlainPath(path))
    throw new BitpressError('hub', `${repo}@${commit}:${path} does not name a file on the Hub.`);
  return `${endpoint}/${repo}/resolve/${commit}/${path.split('/').map(encodeURIComponent).join('/')}`;
}

export class HubFile implements StreamedFile {
  readonly name: string;
  readonly location: string;
  readonly origin: HubOrigin;
  readonly size: number;
  readonly version: string;
  readonly pageSums = new Map<number, number>();
  readonly #entry: { url: string; location: string; size: number };
  readonly #client: HubClient;
  readonly #hash: Hash;
  /** Chunks by number: those ahead of the stream, and those still in the window behind it. */
  readonly #chunks = new Map<number, Promise<Uint8Array>>();
  #hashedChunks = 0;
  #strays: Stray[] = [];

  constructor(entry: HubEntry, client: HubClient) {
    this.name = entry.name;
    this.location = `hf://${entry.origin.repo}/${entry.origin.path}`;
    this.origin = entry.origin;
    this.size = entry.size;
    this.version = entry.hash;
    this.#entry = { url: addressOf(client.settings.endpoint, entry.origin), location: this.location, size: this.size };
    this.#client = client;
    this.#hash = this.#newHash();
  }

  #newHash(): Hash {
    return this.version.length === 64 ? createHash('sha256') : createHash('sha1').update(`blob ${this.size}\0`);
  }

  expectPage(page: number, checksum: number): void {
    if (this.pageSums.getOrInsert(page, checksum) !== checksum) throw new CorruptDownload(this.location);
  }

  async #fetchPages(start: number, end: number): Promise<Uint8Array> {
    const bytes = await this.#client.range(this.#entry, start, Math.min(end, this.size) - start);
    for (let at = 0; at < bytes.length; at += PAGE_BYTES) {
      this.expectPage((start + at) / PAGE_BYTES, crc32(bytes.subarray(at, at + PAGE_BYTES)));
    }
    return bytes;
  }

  #chunk(index: number): Promise<Uint8Array> {
    return this.#chunks.getOrInsertComputed(index, () => {
      const fetched = this.#fetchPages(index * CHUNK_BYTES, (index + 1) * CHUNK_BYTES);
      // A failure is reported when the stream reaches this chunk, which it may never do.
      fetched.catch(() => {});
      return fetched;
    });
  }

  /** Pages that the stream does not hold. The last few are kept, and reads that carry on from one fetch ahead. */
  #stray(from: number, to: number): Stray {
    const known = this.#strays.find(({ start, end }) => start <= from && to <= end);
    if (known) return known;
    const before = this.#strays.findIndex(({ start, end }) => start <= from && from <= end);
    const [previous] = before < 0 ? [] : this.#strays.splice(before, 1);
    const start = from - (from % PAGE_BYTES);
    const end = Math.max(
      roundUp(to, PAGE_BYTES),
      start + (previous ? Math.min(STRAY_BYTES, 2 * (previous.end - previous.start)) : 0),
    );
    const stray = { start, end, bytes: this.#fetchPages(start, end) };
    this.#strays = [stray, ...this.#strays].slice(0, STRAYS_KEPT);
    return stray;
  }

  /** Fetches a range in one request, for the reads that follow. */
  async hold(start: number, end: number): Promise<void> {
    await this.#stray(start, end).bytes;
  }

  async read(offset: number, length: number): Promise<Uint8Array> {
    const out = new Uint8Array(length);
    const end = offset + length;
    for (let at = offset; at < end;) {
      const index = Math.floor(at / CHUNK_BYTES);
      const stop = Math.min(end, (index + 1) * CHUNK_BYTES);
      const held = this.#chunks.get(index);
      const { start, bytes } = held ? { start: index * CHUNK_BYTES, bytes: held } : this.#stray(at, stop);
      out.set((await bytes).subarray(at - start, stop - start), at - offset);
      at = stop;
    }
    return out;
  }

  async readAll(): Promise<Uint8Array> {
    if (this.size === 0) return new Uint8Array();
    return this.#client.range(this.#entry, 0, this.size, (bytes) => {
      if (this.#newHash().update(bytes).digest('hex') !== this.version) {
        throw new BadReply('its content does not match its published hash');
      }
    });
  }

  inRanges(): InputFile {
    const { name, location, size, version } = this;
    return {
      name,
      location,
      size,
      version,
      read: (offset, length) => this.#client.range(this.#entry, offset, length),
      readAll: () => this.readAll(),
    };
  }

  async advance(offset: number, windowBytes: number): Promise<void> {
    const chunkCount = Math.ceil(this.size / CHUNK_BYTES);
    while (this.#hashedChunks * CHUNK_BYTES < Math.min(offset, this.size)) {
      const next = this.#hashedChunks;
      for (let ahead = next; ahead < Math.min(chunkCount, next + CHUNKS_AHEAD); ahead++) void this.#chunk(ahead);
      this.#hash.update(await this.#chunk(next));
      this.#hashedChunks++;
      for (const index of this.#chunks.keys()) {
        if ((index + 1) * CHUNK_BYTES <= next * CHUNK_BYTES - windowBytes) this.#chunks.delete(index);
      }
    }
  }

  async verify(): Promise<void> {
    await this.advance(this.size, 0);
    this.#chunks.clear();
    this.#strays = [];
    if (this.#hash.copy().digest('hex') !== this.version) throw new CorruptDownload(this.location);
  }
}
