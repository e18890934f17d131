import * as fs from 'node:fs';
import { join } from 'node:path';
import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { BitpressError, inspect, quantize, verify } from '../../src/index.ts';
import { scratch } from '../support/files.ts';
import { toFolder } from '../support/folders.ts';
import { writeLlama } from '../support/models.ts';
import { convert } from '../support/outputs.ts';

const SMALL = { hidden_size: 128, intermediate_size: 128, num_hidden_layers: 1 };
const ODD_VALUES = [null, -1, 0, 1e15, 0.5, '', 'x', [], [null], {}, true];

/** Every verb that reads ends with a result or with one of our own errors. */
async function expectCalm(source, to) {
  const output = join(source, '..', 'out');
  for (const verb of [inspect, verify, () => quantize({ source, to, output, dryRun: true })])
    await verb({ source, threads: 1 }).catch((error) => {
      if (!(error instanceof BitpressError)) throw error;
    });
  expect(process.memoryUsage().arrayBuffers).toBeLessThan(2 ** 29);
}

function model() {
  const source = join(scratch(), 'tiny');
  writeLlama(source, { config: SMALL, shards: 2 });
  return source;
}

test.each(['GGUF', 'safetensors'])('damaged bytes in a %s header', async (format) => {
  const folder = model();
  const source = format === 'GGUF' ? (await convert(folder)).path : folder;
  const path = format === 'GGUF' ? source : join(folder, 'model-00001-of-00002.safetensors');
  const sound = fs.readFileSync(path);
  const byte = fc.oneof(fc.constantFrom(0, 255, 128, 57, 45), fc.nat(255));
  const end = format === 'GGUF' ? sound.lastIndexOf('.weight') + 40 : 700;
  const place = fc.oneof(fc.nat(700), fc.integer({ min: end - 700, max: end }));
  const property = fc.asyncProperty(
    fc.array(fc.tuple(place, byte), { minLength: 1, maxLength: 3 }),
    async (changes) => {
      const bytes = Buffer.from(sound);
      for (const [at, value] of changes) bytes[at] = value;
      fs.writeFileSync(path, bytes);
      await expectCalm(source, 'f16');
    },
  );
  await fc.assert(property, { numRuns: 150 });
});

const pathsIn = (value) =>
  value instanceof Object
    ? Object.entries(value)
        .slice(0, 40)
        .flatMap(([key, inner]) => [
          [key],
          ...pathsIn(inner)
            .slice(0, 30)
            .map((path) => [key, ...path]),
        ])
    : [];

test.each(['config.json', 'tokenizer.json', 'tokenizer_config.json', 'model.safetensors.index.json'])(
  'odd values in %s',
  async (name) => {
    const { output: source } = await toFolder(model(), 'sdnq:uint4', { maxShardSize: '150kB' });
    const text = fs.readFileSync(join(source, name), 'utf8');
    const paths = fc.constantFrom(...pathsIn(JSON.parse(text)));
    const property = fc.asyncProperty(paths, fc.constantFrom(...ODD_VALUES), async (path, value) => {
      const fields = JSON.parse(text);
      path.slice(0, -1).reduce((inner, key) => inner[key], fields)[path.at(-1)] = value;
      fs.writeFileSync(join(source, name), JSON.stringify(fields));
      await expectCalm(source, 'q8_0');
    });
    await fc.assert(property, { numRuns: 80 });
  },
);
