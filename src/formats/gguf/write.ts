import { byteLength, TYPES, type TypeName } from '../../codecs/types.ts';
import { product, roundUp } from '../../runtime/sizes.ts';
import { DEFAULT_ALIGNMENT, GGUF_MAGIC } from './read.ts';
import { type GgufMetadata, stringBytes, u32Bytes, u64Bytes } from './values.ts';

export interface TensorEntry {
  name: string;
  shape: number[];
  type: TypeName;
}

export interface GgufLayout {
  header: Uint8Array;
  /** Where each tensor's data goes, from the start of the file. */
  offsets: number[];
  size: number;
}

export function paddedDataBytes({ type, shape }: TensorEntry): number {
  return roundUp(byteLength(type, product(shape)), DEFAULT_ALIGNMENT);
}

export function entryBytes({ name, shape, type }: TensorEntry, offset: number): Uint8Array {
  const id = TYPES[type].ggmlId as number;
  return Buffer.concat([
    stringBytes([name]),
    u32Bytes(shape.length),
    u64Bytes(...shape.toReversed()),
    u32Bytes(id),
    u64Bytes(offset),
  ]);
}

/** The whole shape of a file, before any tensor is encoded. The metadata must not set an alignment. */
export function layOutGguf(metadata: GgufMetadata, tensors: readonly TensorEntry[]): GgufLayout {
  const pieces: Uint8Array[] = [u32Bytes(GGUF_MAGIC, 3), u64Bytes(tensors.length, metadata.size)];
  for (const [key, { type, bytes }] of metadata) pieces.push(stringBytes([key]), u32Bytes(type), bytes);
  let dataBytes = 0;
  const offsets = tensors.map((tensor) => {
    const offset = dataBytes;
    pieces.push(entryBytes(tensor, offset));
    dataBytes += paddedDataBytes(tensor);
    return offset;
  });
  const header = Buffer.concat(pieces);
  const dataStart = roundUp(header.length, DEFAULT_ALIGNMENT);
  return { header, offsets: offsets.map((offset) => dataStart + offset), size: dataStart + dataBytes };
}
