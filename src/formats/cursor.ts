/** Thrown when a cursor needs bytes up to `needed` and its buffer ends before that. */
export class OutOfBytes extends Error {
  readonly needed: number;

  constructor(needed: number) {
    super(`needs ${needed} bytes`);
    this.needed = needed;
  }
}

/** Reads little-endian fields one after another. */
export class Cursor {
  readonly bytes: Buffer;
  at = 0;

  constructor(bytes: Uint8Array) {
    this.bytes = Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length);
  }

  /** Moves on, and returns where the skipped bytes start. */
  skip(length: number): number {
    if (this.at + length > this.bytes.length) throw new OutOfBytes(this.at + length);
    this.at += length;
    return this.at - length;
  }

  u32(): number {
    return this.bytes.readUInt32LE(this.skip(4));
  }

  /** Inexact above 2^53, which is past the end of any file. */
  u64(): number {
    return this.u32() + this.u32() * 2 ** 32;
  }

  /** Keeps a leading U+FEFF, which some tokens have. */
  text(length: number): string {
    return this.bytes.toString('utf8', this.skip(length), this.at);
  }
}
