import type { GgufMetadata } from '../formats/gguf/values.ts';
import type { StoredTensor } from '../formats/stored-tensor.ts';
import type { Folder } from '../io/folder.ts';
import type { InputFile } from '../io/input-file.ts';
import { BitpressError, modelError } from '../runtime/errors.ts';

/** A folder, file or repo as named tensors and side files. */
export interface Checkpoint {
  name: string;
  folder: Folder;
  tensors: Map<string, StoredTensor>;
  /** The names of the files that hold them. */
  files: string[];
  /** What the index says, which may not be so. */
  index?: { name: string; shardOf: Map<string, string>; totalSize: number | undefined } | undefined;
  /** Present when the source is GGUF. */
  metadata?: GgufMetadata;
}

const SHARDS_AT_ONCE = 16;
const MOST_REFUSALS = 20;

/** Reads every shard's header, several at a time because each may be a round trip to the Hub. */
export async function readShards<T>(
  folder: Folder,
  names: string[],
  read: (file: InputFile) => Promise<T>,
): Promise<T[]> {
  const [headers, refusals]: [T[], string[]] = [[], []];
  for (let first = 0; first < names.length; first += SHARDS_AT_ONCE) {
    const batch = names.slice(first, first + SHARDS_AT_ONCE);
    for (const result of await Promise.allSettled(batch.map(async (name) => read(folder.require(name))))) {
      if (result.status === 'fulfilled') headers.push(result.value);
      else if (result.reason instanceof BitpressError && result.reason.kind === 'model')
        refusals.push(result.reason.message);
      else throw result.reason;
    }
  }
  if (refusals.length > 0) throw modelError(refusals.slice(0, MOST_REFUSALS).join('\n'));
  return headers;
}

export function tensorsByName(tensors: StoredTensor[]): Map<string, StoredTensor> {
  const byName = new Map<string, StoredTensor>();
  for (const tensor of tensors) {
    const first = byName.getOrInsert(tensor.name, tensor);
    if (first !== tensor) {
      throw modelError(
        `Tensor ${tensor.name} is in ${first.file.location} and again in ${tensor.file.name}. ` +
          'The shards may come from different saves: fetch them again.',
      );
    }
  }
  return byName;
}
