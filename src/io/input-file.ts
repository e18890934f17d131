/** A file to read ranges from, on disk or on the Hub. */
export interface InputFile {
  /** Its name within its folder. */
  readonly name: string;
  /** Its absolute path, or an `hf://` address. Plans refer to files by this. */
  readonly location: string;
  readonly size: number;
  /** Changes whenever the contents may have. */
  readonly version: string;
  /** Exactly `length` bytes, or an error. */
  read(offset: number, length: number): Promise<Uint8Array>;
  /** The whole file, checked against its published hash if it has one. */
  readAll(): Promise<Uint8Array>;
}

export function isRemote(location: string): boolean {
  return location.startsWith('hf://');
}
