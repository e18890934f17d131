import { BitpressError } from '../runtime/errors.ts';
import type { InputFile } from './input-file.ts';

/** Which of the Hub's files it is, in terms that hold on any machine. */
export interface HubOrigin {
  repo: string;
  commit: string;
  path: string;
}

/** A file that is not on disk: it streams past once, in order, and is hashed on the way. */
export interface StreamedFile extends InputFile {
  readonly origin: HubOrigin;
  /** The checksum of each page seen so far, by page number. A journal keeps them across runs. */
  readonly pageSums: ReadonlyMap<number, number>;
  /** Declares what an earlier run saw, so that this run's hash vouches for that run's tiles too. */
  expectPage(page: number, checksum: number): void;
  /** Moves the stream on to `offset`, keeping up to `windowBytes` before it at hand for `read`. */
  advance(offset: number, windowBytes: number): Promise<void>;
  /** Streams the rest, and throws a CorruptDownload unless all that was ever read matches the published hash. */
  verify(): Promise<void>;
  /** The same file for a job that wants little of it: each read fetches just its bytes, and no hash is checked. */
  inRanges(): InputFile;
}

export function isStreamed(file: InputFile): file is StreamedFile {
  return 'advance' in file;
}

export class CorruptDownload extends BitpressError {
  readonly location: string;

  constructor(location: string) {
    super('hub', `${location} arrived with content that does not match its published hash.`);
    this.location = location;
  }
}

/** What a stream fetches in one request, and how many requests it keeps open. */
export const CHUNK_BYTES = 8 * 2 ** 20;
export const CHUNKS_AHEAD = 4;
