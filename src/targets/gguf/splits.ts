import type { PlannedFile } from '../../engine/plan.ts';
import { DEFAULT_ALIGNMENT } from '../../formats/gguf/read.ts';
import { type GgufMetadata, gguf } from '../../formats/gguf/values.ts';
import { entryBytes, layOutGguf, paddedDataBytes, type TensorEntry } from '../../formats/gguf/write.ts';
import { usageError } from '../../runtime/errors.ts';
import { roundUp } from '../../runtime/sizes.ts';

const MOST_PARTS = 65535;

function partMetadata(metadata: GgufMetadata, part: number, parts: number, tensors: number): GgufMetadata {
  return new Map([
    ...(part === 0 ? metadata : []),
    ['split.no', gguf.u16(part)],
    ['split.count', gguf.u16(parts)],
    ['split.tensors.count', gguf.i32(tensors)],
  ]);
}

/** Fills each part as far as it can go, headers counted. The first may hold nothing but the metadata. */
function partition(metadata: GgufMetadata, tensors: TensorEntry[], limit: number): TensorEntry[][] {
  const [firstHeader = 0, laterHeader = 0] = [0, 1].map(
    (part) => layOutGguf(partMetadata(metadata, part, 0, 0), []).header.length,
  );
  const sizeOf = (header: number, data: number) => roundUp(header, DEFAULT_ALIGNMENT) + data;
  const largest = tensors.reduce(
    (most, tensor) => {
      const size = sizeOf(laterHeader + entryBytes(tensor, 0).length, paddedDataBytes(tensor));
      return size > most.size ? { size, name: tensor.name } : most;
    },
    { size: sizeOf(firstHeader, 0), name: 'the metadata' },
  );
  if (largest.size > limit) {
    throw usageError(
      `--max-shard-size is ${limit} bytes, but ${largest.name} cannot be split and needs a file of ${largest.size}.`,
    );
  }
  const parts: TensorEntry[][] = [[]];
  let [header, data] = [firstHeader, 0];
  for (const tensor of tensors) {
    const [entry, bytes] = [entryBytes(tensor, 0).length, paddedDataBytes(tensor)];
    if (sizeOf(header + entry, data + bytes) > limit) {
      parts.push([]);
      [header, data] = [laterHeader, 0];
    }
    parts.at(-1)?.push(tensor);
    [header, data] = [header + entry, data + bytes];
  }
  if (parts.length > MOST_PARTS)
    throw usageError(`--max-shard-size would make ${parts.length} files; GGUF allows ${MOST_PARTS}.`);
  return parts;
}

/** One file or llama.cpp's numbered parts, and each tensor's place in them. `split` is a size limit, or the parts themselves. */
export function layOutFiles(
  path: string,
  metadata: GgufMetadata,
  tensors: TensorEntry[],
  split: number | TensorEntry[][] = Number.POSITIVE_INFINITY,
) {
  const whole = layOutGguf(metadata, tensors);
  const parts = Array.isArray(split) ? split : whole.size <= split ? [tensors] : partition(metadata, tensors, split);
  const layouts =
    parts.length === 1
      ? [whole]
      : parts.map((part, index, { length }) => layOutGguf(partMetadata(metadata, index, length, tensors.length), part));
  const number = (value: number) => String(value).padStart(5, '0');
  const pathOf = (index: number) =>
    layouts.length === 1
      ? path
      : `${path.replace(/\.gguf$/i, '')}-${number(index + 1)}-of-${number(layouts.length)}.gguf`;
  return {
    files: layouts.map(({ header, size }, index): PlannedFile => ({ path: pathOf(index), header, size })),
    places: layouts.flatMap(({ offsets }, file) => offsets.map((offset) => ({ file, offset }))),
  };
}
