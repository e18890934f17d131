// GGUF parts whose numbering is wrong, or that were joined with cat. No data is lost in either.
import { type Checkpoint, readShards, tensorsByName } from '../checkpoint/checkpoint.ts';
import { ggufSetOf, openCheckpoint } from '../checkpoint/open.ts';
import { joinedParts } from '../checkpoint/pieces.ts';
import { gguf, numberAt } from '../formats/gguf/values.ts';
import type { Place } from '../io/place.ts';
import { modelError } from '../runtime/errors.ts';
import type { Context } from '../runtime/events.ts';
import type { Fault } from './fault.ts';

/** Opens a checkpoint as `openCheckpoint` does, but takes such parts as they are and adds their faults to `faults`. */
export function lenientOpener(faults: Fault[]): typeof openCheckpoint {
  return async (place: Place, context: Context): Promise<Checkpoint> => {
    const set = ggufSetOf(place);
    if (!set) return openCheckpoint(place, context);
    const files = await readShards(place.folder, set.names, joinedParts);
    const tensors = tensorsByName(files.flat().flatMap((part) => part.tensors));
    const metadata =
      files.flat().find((part) => part.metadata.has('general.architecture'))?.metadata ?? files[0]?.[0]?.metadata;
    if (!metadata) throw modelError(`${set.names[0]} is empty. Fetch it again.`);
    const promised = numberAt(metadata, 'split.tensors.count') ?? 0;
    if (promised > tensors.size)
      throw modelError(
        `${set.names[0]} promises ${promised} tensors, and only ${tensors.size} are there. A part is missing: fetch it.`,
      );
    for (const [index, parts] of files.entries()) {
      const name = set.names[index];
      const expected = {
        'split.no': gguf.u16(index),
        'split.count': gguf.u16(files.length),
        'split.tensors.count': gguf.i32(tensors.size),
      };
      const isWrong = ([key, { type, bytes }]: [string, { type: number; bytes: Uint8Array }]) => {
        const found = parts[0]?.metadata.get(key);
        return found?.type !== type || Buffer.compare(found.bytes, bytes) !== 0;
      };
      // llama-gguf-split leaves a count of 0 in what it merges.
      const isWhole = files.length === 1 && (numberAt(metadata, 'split.count') ?? 0) <= 1;
      const wrong = isWhole
        ? []
        : Object.entries(expected)
            .filter(isWrong)
            .map(([key]) => key);
      if (parts.length > 1)
        faults.push({
          kind: 'splits',
          message: `${name} is ${parts.length} GGUF files joined with cat, and llama.cpp reads only the first.`,
        });
      else if (wrong.length > 0)
        faults.push({
          kind: 'splits',
          message: `${name} is part ${index + 1} of ${files.length}, but its ${wrong.join(' and ')} says otherwise.`,
        });
    }
    return { name: set.stem, folder: place.folder, tensors, metadata, files: set.names };
  };
}
