import { byteLength, TYPES, type TypeName } from '../../codecs/types.ts';
import type { Place, PlannedFile, PlannedTensor } from '../../engine/plan.ts';
import { SHAPES_KEY } from '../../formats/safetensors.ts';
import { usageError } from '../../runtime/errors.ts';
import { product, roundUp, sum } from '../../runtime/sizes.ts';

/** What transformers 4 wrote, and what the Hub serves well. */
const USUAL_SHARD_BYTES = 5e9;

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
function partition(tensors: FolderTensor[], limit: number | undefined): FolderTensor[][] {
  const room = (limit ?? USUAL_SHARD_BYTES) - 128;
  const shards: FolderTensor[][] = [];
  let used = Number.POSITIVE_INFINITY;
  for (const tensor of tensors) {
    const cost = costOf(tensor);
    if (limit !== undefined && cost > room) {
      throw usageError(
        `--max-shard-size is ${limit} bytes, but ${tensor.name} cannot be split and needs a file of ${cost + 128}.`,
      );
    }
    if (used + cost > room) {
      shards.push([]);
      used = 0;
    }
    shards.at(-1)?.push(tensor);
    used += cost;
  }
  return shards;
}

/** The format allows no gaps, so wider types go first to keep every array aligned. */
function layOutShard(tensors: FolderTensor[]) {
  const arrays = tensors
    .flatMap((tensor) => tensor.arrays)
    .sort((a, b) => TYPES[b.type].blockBytes - TYPES[a.type].blockBytes);
  const starts = new Map<NamedArray, number>();
  let end = 0;
  const entries = arrays.map((array) => {
    starts.set(array, end);
    end += bytesOf(array);
    return [array.name, { dtype: array.type, shape: array.shape, data_offsets: [starts.get(array), end] }];
  });
  const shapes = tensors.filter(({ hidesShape }) => hidesShape).map(({ name, shape }) => [name, shape]);
  const metadata = {
    format: 'pt',
    [SHAPES_KEY]: shapes.length > 0 ? JSON.stringify(Object.fromEntries(shapes)) : undefined,
  };
  const json = Buffer.from(JSON.stringify(Object.fromEntries([['__metadata__', metadata], ...entries])));
  const header = Buffer.alloc(8 + roundUp(json.length, 8), ' ');
  header.writeBigUInt64LE(BigInt(header.length - 8));
  header.set(json, 8);
  return {
    header,
    size: header.length + end,
    offsetOf: (array: NamedArray) => header.length + (starts.get(array) as number),
  };
}

export function wholeFile(path: string, contents: string | Uint8Array): PlannedFile {
  const header = typeof contents === 'string' ? Buffer.from(contents) : contents;
  return { path, header, size: header.length };
}

/** `STEM.safetensors`, or numbered shards with a fresh index. Their numbers among the output's files start at `firstFile`. */
export function layOutShards(stem: string, tensors: FolderTensor[], limit: number | undefined, firstFile: number) {
  const shards = partition(tensors, limit);
  const number = (value: number) => String(value).padStart(5, '0');
  const files: PlannedFile[] = [];
  const planned: PlannedTensor[] = [];
  const weightMap: [string, string][] = [];
  for (const [index, members] of shards.entries()) {
    const path = `${stem}${shards.length > 1 ? `-${number(index + 1)}-of-${number(shards.length)}` : ''}.safetensors`;
    const { header, size, offsetOf } = layOutShard(members);
    files.push({ path, header, size });
    for (const { arrays, hidesShape: _, ...tensor } of members) {
      planned.push({
        ...tensor,
        places: arrays.map((array): Place => ({ file: firstFile + index, offset: offsetOf(array) })),
      });
      for (const { name } of arrays) weightMap.push([name, path.replace(/^.*[\\/]/, '')]);
    }
  }
  if (shards.length > 1) {
    const index = {
      metadata: {
        total_size: sum(
          tensors.flatMap(({ arrays }) => arrays),
          bytesOf,
        ),
      },
      weight_map: Object.fromEntries(weightMap.sort()),
    };
    files.push(wholeFile(`${stem}.safetensors.index.json`, `${JSON.stringify(index, null, 2)}\n`));
  }
  return { files, tensors: planned };
}
