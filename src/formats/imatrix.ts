import type { InputFile } from '../io/input-file.ts';
import { modelError } from '../runtime/errors.ts';
import { Cursor } from './cursor.ts';
import { isGgufAt, readGguf } from './gguf/read.ts';
import { gguf, numberAt, stringAt } from './gguf/values.ts';
import { layOutGguf } from './gguf/write.ts';

/** A run of f32 sums of squared inputs, one for each column of each expert. Only their ratios matter. */
export interface ImatrixEntry {
  offset: number;
  count: number;
}

export interface Imatrix {
  file: InputFile;
  entries: Map<string, ImatrixEntry>;
  dataset: string | undefined;
  chunks: number | undefined;
}

const SUMS = '.in_sum2';
const LONGEST_NAME = 4096;

async function readGgufForm(file: InputFile): Promise<Imatrix> {
  const { metadata, tensors } = await readGguf(file);
  const sums = tensors.filter(({ name, type }) => name.endsWith(SUMS) && type === 'F32');
  if (sums.length === 0) throw modelError(`${file.location} is a GGUF file, but not an importance matrix.`);
  return {
    file,
    entries: new Map(
      sums.map(({ name, offset, bytes }) => [name.slice(0, -SUMS.length), { offset, count: bytes / 4 }]),
    ),
    dataset: stringAt(metadata, 'imatrix.datasets'),
    chunks: numberAt(metadata, 'imatrix.chunk_count'),
  };
}

async function readLegacyForm(file: InputFile): Promise<Imatrix> {
  const damaged = () => modelError(`${file.location} is not an importance matrix, or is cut short.`);
  let at = 0;
  const skip = (length: number) => {
    at += length;
    if (at > file.size) throw damaged();
    return at - length;
  };
  const u32 = async () => new Cursor(await file.read(skip(4), 4)).u32();
  const text = async () => {
    const length = await u32();
    if (length > LONGEST_NAME) throw damaged();
    return new Cursor(await file.read(skip(length), length)).text(length);
  };
  const entries = new Map<string, ImatrixEntry>();
  for (let left = await u32(); left > 0; left--) {
    const name = await text();
    skip(4);
    const count = await u32();
    if (count === 0) throw damaged();
    entries.set(name, { offset: skip(count * 4), count });
  }
  if (entries.size === 0) throw damaged();
  const chunks = at < file.size ? await u32() : undefined;
  return { file, entries, chunks, dataset: at < file.size ? await text() : undefined };
}

/** The shape of a file in llama-imatrix's GGUF form. Each entry's counts follow its sums. */
export function layOutImatrix(
  entries: readonly { name: string; width: number; experts: number }[],
  about: { dataset: string; chunks: number; context: number },
) {
  const metadata = new Map([
    ['general.type', gguf.string('imatrix')],
    ['imatrix.datasets', gguf.strings([about.dataset])],
    ['imatrix.chunk_count', gguf.u32(about.chunks)],
    ['imatrix.chunk_size', gguf.u32(about.context)],
  ]);
  const tensors = entries.flatMap(({ name, width, experts }) => [
    { name: name + SUMS, type: 'F32' as const, shape: experts > 1 ? [experts, width] : [width] },
    { name: `${name}.counts`, type: 'F32' as const, shape: experts > 1 ? [experts, 1] : [1] },
  ]);
  return layOutGguf(metadata, tensors);
}

/** Reads the directory of either form that llama-imatrix writes. The values stay on disk. */
export async function readImatrix(file: InputFile): Promise<Imatrix> {
  return (await isGgufAt(file, 0)) ? readGgufForm(file) : readLegacyForm(file);
}
