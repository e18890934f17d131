import type { StoredTensor } from '../formats/stored-tensor.ts';

/** By tensor name. Offsets count from the start of a file's data, as in a safetensors header. */
export type Manifest = Record<
  string,
  { source_shard: string; dtype: string; shape: number[]; data_offsets: [number, number] }
>;

/** Where `chosen` lie in their files. `all` are those files' tensors. */
export function manifestOf(chosen: StoredTensor[], all: Iterable<StoredTensor>): Manifest {
  const starts = new Map<unknown, number>();
  for (const { file, offset } of all) starts.set(file, Math.min(offset, starts.get(file) ?? offset));
  const entries = chosen.map(({ name, file, type, shape, offset, bytes }) => {
    const begin = offset - (starts.get(file) as number);
    return [name, { source_shard: file.name, dtype: type, shape, data_offsets: [begin, begin + bytes] }] as const;
  });
  return Object.fromEntries(entries.sort(([a], [b]) => (a < b ? -1 : 1))) as Manifest;
}

/** JSON with a line for each tensor. */
export function manifestText(manifest: Manifest): string {
  const lines = Object.entries(manifest).map(([name, entry]) => `  ${JSON.stringify(name)}: ${JSON.stringify(entry)}`);
  return `{\n${lines.join(',\n')}\n}`;
}
