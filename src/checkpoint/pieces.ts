// Files that were cut or joined with no regard for their format.

import { type GgufFile, isGgufAt, readGgufStart } from '../formats/gguf/read.ts';
import { wrongLength } from '../formats/stored-tensor.ts';
import type { Folder } from '../io/folder.ts';
import type { InputFile } from '../io/input-file.ts';
import { sum } from '../runtime/sizes.ts';

/** The GGUF files within one that `cat` made of several. An ordinary file gives one. */
export async function joinedParts(file: InputFile): Promise<GgufFile[]> {
  const parts: GgufFile[] = [];
  for (let start = 0; start < file.size;) {
    const from = start;
    const { metadata, tensors, length } = await readGgufStart({
      ...described(file),
      size: file.size - from,
      read: (offset, count) => file.read(from + offset, count),
    });
    parts.push({ metadata, tensors: tensors.map((tensor) => ({ ...tensor, file, offset: from + tensor.offset })) });
    start += length;
    if (start < file.size && !(await isGgufAt(file, start))) throw wrongLength(file, start);
  }
  return parts;
}

const described = ({ name, location, version }: InputFile) => ({
  name,
  location,
  version,
  readAll: () => Promise.reject(new Error('not a file of its own')),
});

/** What `split -b` and uploaders put after a name: aa, 001, -a, part1of3, or a shard's own numbering. */
const COUNTER = /^(.*?)(\d+(?=-?of-?\d+(?:\.\w+)?$)|\d+$|(?<=[-._])[a-z]$|[a-z]{2}$)(.*)$/is;

/** The files whose names differ from this one's only in their counter, in its order. */
export function piecesLike(folder: Folder, name: string): string[] {
  const [, stem, , tail] = COUNTER.exec(name) ?? [];
  const counted = folder.names.flatMap((other) => {
    const [, otherStem, counter = '', otherTail] = COUNTER.exec(other) ?? [];
    return stem !== undefined && otherStem === stem && otherTail === tail ? [{ other, counter }] : [];
  });
  return counted.sort((a, b) => a.counter.localeCompare(b.counter, 'en', { numeric: true })).map(({ other }) => other);
}

/** Pieces as the one file that they make, for reading its header. */
export function asOneFile(pieces: InputFile[]): InputFile {
  async function read(offset: number, length: number): Promise<Uint8Array> {
    const bytes = new Uint8Array(length);
    let start = 0;
    for (const piece of pieces) {
      const [from, to] = [Math.max(offset, start), Math.min(offset + length, start + piece.size)];
      if (from < to) bytes.set(await piece.read(from - start, to - from), from - offset);
      start += piece.size;
    }
    return bytes;
  }
  const first = described(pieces[0] as InputFile);
  return {
    ...first,
    location: `${first.location} with the ${pieces.length - 1} pieces after it`,
    size: sum(pieces, ({ size }) => size),
    read,
  };
}
