import { layOutGguf } from '../../src/formats/gguf/write.ts';

/** A GGUF file of F32 tensors. */
export function ggufBytes(keys, tensors) {
  const entries = Object.entries(tensors).map(([name, tensor]) => ({ name, type: 'F32', ...tensor }));
  const { header, offsets, size } = layOutGguf(new Map(Object.entries(keys)), entries);
  const bytes = Buffer.concat([header], size);
  for (const [at, { values }] of entries.entries()) bytes.set(new Uint8Array(values.buffer), offsets[at]);
  return bytes;
}

export function legacyImatrix(entries) {
  const integers = (...values) => new Uint8Array(Int32Array.from(values).buffer);
  const text = (value) => [integers(value.length), Buffer.from(value)];
  const body = Object.entries(entries).flatMap(([name, values]) => [
    ...text(name),
    integers(1, values.length),
    new Uint8Array(values.buffer),
  ]);
  return Buffer.concat([
    integers(Object.keys(entries).length),
    ...body,
    integers(7),
    ...text('/home/someone/text.txt'),
  ]);
}
