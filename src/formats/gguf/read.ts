import { byteLength, TYPES, type TypeName } from '../../codecs/types.ts';
import type { InputFile } from '../../io/input-file.ts';
import { refuseLfsPointer } from '../../io/lfs-pointer.ts';
import { modelError } from '../../runtime/errors.ts';
import { KiB, MiB, product, roundUp } from '../../runtime/sizes.ts';
import { Cursor, OutOfBytes } from '../cursor.ts';
import { type StoredTensor, wrongLength } from '../stored-tensor.ts';
import { type GgufMetadata, numberAt, takeValue } from './values.ts';

export const GGUF_MAGIC = 0x46554747;
export const DEFAULT_ALIGNMENT = 32;
/** The largest real headers, with 260,000 tokens and their merges, are about 16 MB. */
const LARGEST_HEADER = 128 * MiB;
const MOST_ENTRIES = 1_000_000;

const TYPE_BY_ID = new Map(Object.entries(TYPES).map(([name, { ggmlId }]) => [ggmlId, name as TypeName]));

export interface GgufFile {
  metadata: GgufMetadata;
  tensors: StoredTensor[];
}

function takeTensor(cursor: Cursor, file: InputFile): StoredTensor {
  const name = cursor.text(cursor.u64());
  const fault = (problem: string) => modelError(`${file.location}: tensor ${name.slice(0, 80)} ${problem}.`);
  const rank = cursor.u32();
  if (rank > 4) throw fault(`has ${rank} dimensions; GGUF allows 4`);
  const shape = Array.from({ length: rank }, () => cursor.u64()).reverse();
  const id = cursor.u32();
  const type = TYPE_BY_ID.get(id);
  if (!type) throw fault(`has type ${id}, which llama.cpp does not define`);
  if ((shape.at(-1) ?? 1) % TYPES[type].blockSize !== 0)
    throw fault(`is ${shape.at(-1)} wide, which ${type} cannot be`);
  return { name, type, shape, file, offset: cursor.u64(), bytes: byteLength(type, product(shape)) };
}

function parse(cursor: Cursor, file: InputFile): GgufFile & { length: number } {
  const fault = (problem: string) => modelError(`${file.location} ${problem}.`);
  if (cursor.bytes.length < 4 || cursor.u32() !== GGUF_MAGIC) throw fault('is not a GGUF file');
  const version = cursor.u32();
  if (version !== 2 && version !== 3) throw fault(`is GGUF version ${version}; little-endian 2 and 3 are supported`);
  const tensorCount = cursor.u64();
  const keyCount = cursor.u64();
  if (tensorCount + keyCount > MOST_ENTRIES) {
    throw fault(`claims ${tensorCount} tensors and ${keyCount} keys; the limit is ${MOST_ENTRIES} together`);
  }
  const metadata: GgufMetadata = new Map();
  while (metadata.size < keyCount) {
    const key = cursor.text(cursor.u64());
    if (metadata.has(key)) throw fault(`holds the key "${key.slice(0, 80)}" twice`);
    metadata.set(key, takeValue(cursor, `${file.location}: key "${key.slice(0, 80)}"`));
  }
  const tensors = Array.from({ length: tensorCount }, () => takeTensor(cursor, file));

  const alignment = numberAt(metadata, 'general.alignment') ?? DEFAULT_ALIGNMENT;
  if (alignment < 1 || !Number.isInteger(Math.log2(alignment))) throw fault(`has the invalid alignment ${alignment}`);
  const dataStart = roundUp(cursor.at, alignment);
  let end = cursor.at;
  for (const tensor of tensors) {
    tensor.offset += dataStart;
    const expected = roundUp(end, alignment);
    if (tensor.offset !== expected) throw fault(`puts tensor ${tensor.name} at byte ${tensor.offset}, not ${expected}`);
    end = tensor.offset + tensor.bytes;
  }
  if (file.size < end) throw wrongLength(file, roundUp(end, alignment), tensors);
  return { metadata, tensors, length: roundUp(end, alignment) };
}

/** The GGUF file that `file` starts with, and its length. */
export async function readGgufStart(file: InputFile): Promise<GgufFile & { length: number }> {
  let header = await file.read(0, Math.min(file.size, 256 * KiB));
  refuseLfsPointer(file, header);
  for (;;) {
    try {
      return parse(new Cursor(header), file);
    } catch (error) {
      if (!(error instanceof OutOfBytes)) throw error;
      if (error.needed > file.size) {
        throw modelError(`${file.location} ends inside its header, after ${file.size} bytes. Fetch it again.`);
      }
      if (error.needed > LARGEST_HEADER) throw modelError(`${file.location} has a header above the limit of 128 MiB.`);
      // The header does not state its length, so read more and start again.
      const length = Math.min(file.size, LARGEST_HEADER, Math.max(error.needed, header.length * 3));
      header = Buffer.concat([header, await file.read(header.length, length - header.length)]);
    }
  }
}

export async function isGgufAt(file: InputFile, offset: number): Promise<boolean> {
  return offset + 4 <= file.size && new Cursor(await file.read(offset, 4)).u32() === GGUF_MAGIC;
}

export async function readGguf(file: InputFile): Promise<GgufFile> {
  const start = await readGgufStart(file);
  if (file.size <= start.length) return start;
  if (await isGgufAt(file, start.length))
    throw modelError(`${file.location} is several GGUF files joined with cat. "bitpress merge" makes one of them.`);
  throw wrongLength(file, start.length);
}
