import { basename } from 'node:path';
import { byteLength, TYPES, type TypeName } from '../../codecs/types.ts';
import type { Place, PlannedFile, PlannedTensor } from '../../engine/plan.ts';
import { layOutSafetensors, SHAPES_KEY } from '../../formats/safetensors.ts';
import { usageError } from '../../runtime/errors.ts';
import { product, sum } from '../../runtime/sizes.ts';

/** What transformers 4 wrote, and what the Hub serves well. */
export const USUAL_SHARD_BYTES = 5e9;

export interface NamedArray {
  name: string;
  type: TypeName;
  shape: number[];
}

/** A tensor, and the array that holds each part of its encoding. */
export interface FolderTensor extends Omit<PlannedTensor, 'places'> {
  arrays: NamedArray[];
  /** Its arrays do not tell its shape, so the header records it. */
  hidesShape?: boolean;
}

const bytesOf = ({ type, shape }: NamedArray) => byteLength(type, product(shape));

/** Its data, and no less than its share of the header. */
const costOf = ({ arrays }: FolderTensor) =>
  sum(arrays, (array) => bytesOf(array) + 2 * (JSON.stringify(array).length + 32));

/** A module stays within one shard. Only a limit that the user set is binding on a module larger than it. */
function partition(tensors: FolderTensor[], limit: number | undefined, notes: Notes): FolderTensor[][] {
  const overhead = 128 + Buffer.byteLength(JSON.stringify(notes ?? {}));
  const room = (limit ?? USUAL_SHARD_BYTES) - overhead;
  const shards: FolderTensor[][] = [];
  let used = 0;
  for (const tensor of tensors) {
    const cost = costOf(tensor);
    if (limit !== undefined && cost > room) {
      throw usageError(
        `--max-shard-size is ${limit} bytes, but ${tensor.name} cannot be split and needs a file of ${cost + overhead}.`,
      );
    }
    if (shards.length === 0 || used + cost > room) {
      shards.push([]);
      used = 0;
    }
    shards.at(-1)?.push(tensor);
    used += cost;
  }
  return shards;
}

type Notes = Record<string, string> | undefined;

/** One file, which is number `number` of its output. The format allows no gaps, so wider types go first to stay aligned. */
export function layOutShard(path: string, tensors: FolderTensor[], number: number, notes?: Notes) {
  const arrays = tensors
    .flatMap((tensor) => tensor.arrays)
    .sort((a, b) => TYPES[b.type].blockBytes - TYPES[a.type].blockBytes);
  const shapes = tensors.filter(({ hidesShape }) => hidesShape).map(({ name, shape }) => [name, shape]);
  const metadata = {
    format: 'pt',
    ...notes,
    [SHAPES_KEY]: shapes.length > 0 ? JSON.stringify(Object.fromEntries(shapes)) : undefined,
  };
  const { header, offsets, size } = layOutSafetensors(arrays, metadata);
  const starts = new Map(arrays.map((array, at) => [array, offsets[at] as number]));
  const placeOf = (array: NamedArray): Place => ({ file: number, offset: starts.get(array) as number });
  return {
    file: { path, header, size },
    tensors: tensors.map(
      ({ arrays, hidesShape: _, ...tensor }): PlannedTensor => ({ ...tensor, places: arrays.map(placeOf) }),
    ),
  };
}

export function wholeFile(path: string, contents: string | Uint8Array): PlannedFile {
  const header = typeof contents === 'string' ? Buffer.from(contents) : contents;
  return { path, header, size: header.length };
}

/** `shards` are each file's name and tensors. */
export function indexFile(path: string, shards: [string, FolderTensor[]][]): PlannedFile {
  const listed = shards.flatMap(([file, tensors]) =>
    tensors.flatMap(({ arrays }) => arrays.map((array) => ({ file, array }))),
  );
  const weightMap = Object.fromEntries(listed.map(({ file, array }) => [array.name, file]).sort());
  return wholeFile(
    path,
    `${JSON.stringify({ metadata: { total_size: sum(listed, ({ array }) => bytesOf(array)) }, weight_map: weightMap }, null, 2)}\n`,
  );
}

/**
 * `STEM.safetensors`, or numbered shards with a fresh index. `split` is a size limit for `tensors`, or the
 * shards themselves. Their numbers among the output's files start at `firstFile`.
 */
export function layOutShards(
  stem: string,
  tensors: FolderTensor[],
  split: number | undefined | FolderTensor[][],
  firstFile: number,
  notes?: Notes,
) {
  const groups = Array.isArray(split) ? split : partition(tensors, split, notes);
  const number = (value: number) => String(value).padStart(5, '0');
  const pathOf = (index: number) =>
    `${stem}${groups.length > 1 ? `-${number(index + 1)}-of-${number(groups.length)}` : ''}.safetensors`;
  const shards = groups.map((members, index) => layOutShard(pathOf(index), members, firstFile + index, notes));
  const index =
    groups.length > 1
      ? [
          indexFile(
            `${stem}.safetensors.index.json`,
            groups.map((members, at) => [basename(pathOf(at)), members]),
          ),
        ]
      : [];
  return { files: [...shards.map(({ file }) => file), ...index], tensors: shards.flatMap((shard) => shard.tensors) };
}
