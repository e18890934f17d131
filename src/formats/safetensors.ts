import { byteLength, isQuantized, isTypeName } from '../codecs/types.ts';
import type { InputFile } from '../io/input-file.ts';
import { refuseLfsPointer } from '../io/lfs-pointer.ts';
import { modelError } from '../runtime/errors.ts';
import { KiB, product, roundUp } from '../runtime/sizes.ts';
import { type StoredTensor, wrongLength } from './stored-tensor.ts';

/** The format's own limit. */
const LARGEST_HEADER = 100_000_000;

/** In `__metadata__`: JSON that gives the shapes of packed tensors by name. The number is the version of this record. */
export const SHAPES_KEY = 'bitpress.shapes.1';

function isCountList(value: unknown): value is number[] {
  return Array.isArray(value) && value.every((count) => Number.isSafeInteger(count) && count >= 0);
}

async function readHeader(file: InputFile): Promise<{ entries: object; text: string; dataStart: number }> {
  // Most headers fit, which saves a round trip to the Hub.
  const start = await file.read(0, Math.min(file.size, 256 * KiB));
  refuseLfsPointer(file, start);
  const length = start.length < 8 ? 0 : Number(new DataView(start.buffer, start.byteOffset).getBigUint64(0, true));
  if (length < 2 || length > LARGEST_HEADER) {
    throw modelError(`${file.location} is not a safetensors file: it does not start with the length of a header.`);
  }
  if (8 + length > file.size) throw wrongLength(file, 8 + length);
  const bytes = 8 + length <= start.length ? start.subarray(8, 8 + length) : await file.read(8, length);
  try {
    const text = new TextDecoder('utf-8', { fatal: true }).decode(bytes);
    const entries: unknown = JSON.parse(text);
    if (entries instanceof Object && !Array.isArray(entries)) return { entries, text, dataStart: 8 + length };
  } catch {}
  throw modelError(`${file.location} is damaged: its header is not a JSON object. Fetch it again.`);
}

/** A record that cannot be read is as good as none: what needs it says so. */
function recordedShapes(entries: { __metadata__?: Record<string, string> }): Map<string, number[]> {
  try {
    const listed = Object.entries(JSON.parse(entries.__metadata__?.[SHAPES_KEY] ?? '{}'));
    return new Map(listed.filter((entry): entry is [string, number[]] => isCountList(entry[1])));
  } catch {
    return new Map();
  }
}

/** Parsing keeps only the last of two entries with one name, so the text itself is searched. */
function repeatedKey(text: string): string | undefined {
  const seen = new Set<string>();
  const keys = text.matchAll(/"((?:[^"\\]|\\.)*)"(\s*:\s*\{)?/g).filter(([, , opens]) => opens);
  return keys.map(([, key = '']) => key).find((key) => seen.size === seen.add(key).size);
}

/** The tensors of a file in the order of their data, which must tile the file without gap or overlap. */
export async function readSafetensors(file: InputFile): Promise<StoredTensor[]> {
  const { entries, text, dataStart } = await readHeader(file);
  const fault = (name: string, problem: string) => modelError(`${file.location}: tensor ${name} ${problem}.`);
  const shapes = recordedShapes(entries);
  const stated = Object.entries(Object(Object(entries).__metadata__));
  const notes = Object.fromEntries(
    stated.filter((note): note is [string, string] => typeof note[1] === 'string' && note[0] !== SHAPES_KEY),
  );
  const tensors: StoredTensor[] = [];
  for (const [name, entry] of Object.entries(entries)) {
    if (name === '__metadata__') continue;
    const { dtype: type, shape, data_offsets: span } = entry ?? {};
    if (typeof type !== 'string' || !isCountList(shape) || !isCountList(span) || span.length !== 2) {
      throw fault(name, 'lacks a valid dtype, shape or data_offsets');
    }
    if (!isTypeName(type) || isQuantized(type)) throw fault(name, `has the unknown dtype ${type}`);
    const [begin = 0, end = 0] = span;
    const bytes = byteLength(type, product(shape));
    if (end - begin !== bytes) throw fault(name, `needs ${bytes} bytes as ${type} [${shape}], but has ${end - begin}`);
    tensors.push({ name, type, shape, file, offset: dataStart + begin, bytes, originalShape: shapes.get(name), notes });
  }
  const twice = text.split('"data_offsets"').length - 1 > tensors.length && repeatedKey(text);
  if (twice) throw fault(twice, 'is in the header twice, and loaders differ on which one they take');
  tensors.sort((a, b) => a.offset - b.offset || a.bytes - b.bytes);
  let end = dataStart;
  for (const { name, offset, bytes } of tensors) {
    if (offset !== end) throw fault(name, `starts at byte ${offset}, but the data before it ends at ${end}`);
    end += bytes;
  }
  if (end !== file.size) throw wrongLength(file, end, tensors);
  return tensors;
}

/** The whole shape of a file whose arrays lie in this order. Offsets count from the start of the file. */
export function layOutSafetensors(arrays: readonly Pick<StoredTensor, 'name' | 'type' | 'shape'>[], metadata: object) {
  let end = 0;
  const spans = arrays.map(({ type, shape }) => {
    const start = end;
    end += byteLength(type, product(shape));
    return [start, end] as const;
  });
  const entries = arrays.map(({ name, type, shape }, at) => [name, { dtype: type, shape, data_offsets: spans[at] }]);
  const json = Buffer.from(JSON.stringify(Object.fromEntries([['__metadata__', metadata], ...entries])));
  const header = Buffer.alloc(8 + roundUp(json.length, 8), ' ');
  header.writeBigUInt64LE(BigInt(header.length - 8));
  header.set(json, 8);
  return { header, offsets: spans.map(([start]) => header.length + start), size: header.length + end };
}
