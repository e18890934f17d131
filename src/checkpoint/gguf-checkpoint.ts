import { readGguf } from '../formats/gguf/read.ts';
import { numberAt } from '../formats/gguf/values.ts';
import type { Folder } from '../io/folder.ts';
import { modelError } from '../runtime/errors.ts';
import { type Checkpoint, readShards, tensorsByName } from './checkpoint.ts';
import type { ShardSet } from './shard-sets.ts';

/** A type at the end of a file's name describes the file, not the model. */
const TYPE_SUFFIX = /[-._](b?f(p?16|32)|[it]?q\d\w*)$/i;

export async function openGgufSet(folder: Folder, { stem, names }: ShardSet): Promise<Checkpoint> {
  const parts = await readShards(folder, names, readGguf);
  for (const [index, { metadata }] of parts.entries()) {
    const number = (numberAt(metadata, 'split.no') ?? 0) + 1;
    const count = numberAt(metadata, 'split.count') || 1;
    if (number !== index + 1 || count !== parts.length) {
      throw modelError(
        `${names[index]} says that it is part ${number} of ${count}, but by its name it is part ${index + 1} of ` +
          `${parts.length}. Give the parts their original names, NAME-00001-of-0000N.gguf and so on, or run "bitpress repair".`,
      );
    }
  }
  const tensors = tensorsByName(parts.flatMap((part) => part.tensors));
  const metadata = parts[0]?.metadata ?? new Map();
  const promised = numberAt(metadata, 'split.tensors.count') ?? tensors.size;
  if (promised !== tensors.size) {
    throw modelError(`${names[0]} promises ${promised} tensors, but its parts hold ${tensors.size}. Fetch them again.`);
  }
  return { name: stem.replace(TYPE_SUFFIX, ''), folder, tensors, metadata, files: names };
}
