import { codesToValues } from '../../codecs/numbers.ts';
import { packedBytes, runOf, unpack } from '../../codecs/packing.ts';
import type { Read } from '../view-reader.ts';

export const readCodes: Read<'codes'> = async (reader, { of, packing, format }, start, count, out) => {
  const { kernels } = reader;
  const lead = start % runOf(packing).codes;
  const offset = packedBytes(packing, start - lead);
  const length = packedBytes(packing, lead + count);
  let packed: number;
  if (of.kind === 'stored') {
    packed = kernels.allocate(length);
    await reader.readBytes(of.location, of.offset + offset, kernels.bytes(packed, length));
  } else {
    // Moving floats changes no bit, so words can pass for them.
    packed = (await reader.load(of, Math.floor(offset / 4), Math.ceil(((offset % 4) + length) / 4))) + (offset % 4);
  }
  const codes = lead === 0 ? out : kernels.allocate((lead + count) * 4);
  unpack(kernels, packing, packed, lead + count, codes);
  if (lead > 0) kernels.copy(codes + lead * 4, count * 4, out);
  codesToValues(kernels, format, out, count);
};
