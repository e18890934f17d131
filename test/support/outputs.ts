import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { GGMLQuantizationType, gguf } from '@huggingface/gguf';
import { quantize } from '../../src/index.ts';
import { scratch } from './files.ts';
import { referenceBytes, referenceDecode } from './reference-decoder.ts';

/** A GGUF file through a reader that is not ours. */
export async function openGguf(path) {
  const { metadata, tensorInfos, tensorDataOffset } = await gguf(path, { allowLocalFile: true });
  const types = Object.fromEntries(tensorInfos.map(({ name, dtype }) => [name, GGMLQuantizationType[dtype]]));
  const bytesOf = (wanted) => {
    const { shape, offset } = tensorInfos.find(({ name }) => name === wanted);
    const start = Number(tensorDataOffset + offset);
    return readFileSync(path).subarray(
      start,
      start + referenceBytes(types[wanted], Number(shape.reduce((a, b) => a * b))),
    );
  };
  const shapes = Object.fromEntries(tensorInfos.map(({ name, shape }) => [name, shape.map(Number).reverse()]));
  return { metadata, types, shapes, bytesOf, valuesOf: (name) => referenceDecode(types[name], bytesOf(name)) };
}

/** Quantizes into a new scratch file. */
export async function convert(source, options = {}) {
  const path = join(scratch(), 'out.gguf');
  const result = await quantize({ source, to: 'q8_0', output: path, ...options });
  return { path, notices: result.notices.join('\n'), result };
}
