import * as fs from 'node:fs';
import { join } from 'node:path';
import { beforeEach, expect, test } from 'vitest';
import { digest, editJson, scratch } from '../support/files.ts';
import { randomValues, safetensors, shardName, writeLlama } from '../support/models.ts';
import { convert } from '../support/outputs.ts';

const INDEX = 'model.safetensors.index.json';
let folder: string;
let clean: string;
const at = (name) => join(folder, name);

beforeEach(async () => {
  folder = join(scratch(), 'tiny');
  writeLlama(folder, { shards: 3 });
  clean = digest((await convert(folder)).path);
});

async function expectCleanResult(source = folder) {
  const { path, notices } = await convert(source);
  expect(digest(path)).toBe(clean);
  return notices;
}

test('any shard, or the config, stands for the whole model', async () => {
  expect(await expectCleanResult(at(shardName(1, 3)))).toBe('');
  await expectCleanResult(at('config.json'));
});

test('shards need no index', async () => {
  fs.rmSync(at(INDEX));
  expect(await expectCleanResult()).toBe('');
});

test.each([
  ['names ten shards where three exist', (_name, index) => shardName(index % 10, 10)],
  ['puts tensors in the wrong shards', (_name, index) => shardName(index % 3, 3)],
  ['leaves a shard out', (_name, index) => shardName(index % 2, 3)],
  ['points outside the folder', () => '../outside.safetensors'],
])('an index that %s is stale', async (_name, shardOf) => {
  fs.writeFileSync(at('../outside.safetensors'), 'not to be read');
  editJson(at(INDEX), ({ weight_map }) => ({
    weight_map: Object.fromEntries(Object.keys(weight_map).map((name, index) => [name, shardOf(name, index)])),
  }));
  expect(await expectCleanResult()).toMatch(/index.json is stale/);
});

test('a second copy of the weights is ignored, and named', async () => {
  for (const name of ['model', 'consolidated'])
    fs.writeFileSync(at(`${name}.safetensors`), safetensors({ x: { shape: [4], values: randomValues(4) } }));
  expect(await expectCleanResult()).toMatch(/ignoring consolidated.safetensors, model.safetensors/);
  fs.rmSync(at(INDEX));
  await expect(convert(folder)).rejects.toThrow(
    /several sets of weights: model-00001-of-00003.safetensors, model.safetensors/,
  );
});

test('letter case and macOS twins do not matter', async () => {
  for (const name of fs.readdirSync(folder)) {
    fs.renameSync(at(name), at(name.toUpperCase()));
    fs.writeFileSync(at(`._${name}`), 'resource fork');
  }
  await expectCleanResult();
});

test('byte-order marks and CRLF do not matter', async () => {
  for (const name of fs.globSync('*.json', { cwd: folder })) {
    fs.writeFileSync(at(name), `\ufeff${fs.readFileSync(at(name), 'utf8').replaceAll('\n', '\r\n')}`);
  }
  await expectCleanResult();
});

test.skipIf(process.platform === 'win32')('links to hash-named blobs keep their siblings', async () => {
  const blobs = scratch();
  for (const [index, name] of fs.readdirSync(folder).entries()) {
    fs.renameSync(at(name), join(blobs, `blob${index}`));
    fs.symlinkSync(join(blobs, `blob${index}`), at(name));
  }
  await expectCleanResult(at(shardName(2, 3)));
});

test('an index of 11 MB with 120,000 tensors is read whole', async () => {
  const extra = Array.from(
    { length: 120_000 },
    (_, layer) => `model.layers.${layer}.a_rather_long_name_for_attention.rotary_emb.inv_freq`,
  );
  fs.writeFileSync(
    at('buffers.safetensors'),
    safetensors(Object.fromEntries(extra.map((name) => [name, { shape: [1], values: new Float32Array(1) }]))),
  );
  editJson(at(INDEX), ({ weight_map }) => ({
    weight_map: { ...weight_map, ...Object.fromEntries(extra.map((name) => [name, 'buffers.safetensors'])) },
  }));
  expect(fs.statSync(at(INDEX)).size).toBeGreaterThan(11e6);
  expect(await expectCleanResult()).toBe('');
});

test('a missing shard is named', async () => {
  fs.rmSync(at(shardName(1, 3)));
  await expect(convert(folder)).rejects.toThrow(`lacks ${shardName(1, 3)}`);
});

test('a cut shard is named, with both lengths', async () => {
  const { size } = fs.statSync(at(shardName(2, 3)));
  fs.truncateSync(at(shardName(2, 3)), size - 100);
  await expect(convert(folder)).rejects.toThrow(
    `${shardName(2, 3)} should be ${size} bytes long by its header, but is ${size - 100}`,
  );
});

test.each([shardName(0, 3), 'tokenizer.json'])('an LFS pointer in place of %s is recognised', async (name) => {
  fs.writeFileSync(
    at(name),
    `version https://git-lfs.github.com/spec/v1\r\noid sha256:${'a'.repeat(64)}\r\nsize 4976698672\r\n`,
  );
  await expect(convert(folder)).rejects.toThrow(/Git LFS pointer, not the 4.98 GB file.*git lfs pull/);
});

test('a tensor in two shards is refused', async () => {
  fs.copyFileSync(at(shardName(0, 3)), at(shardName(1, 3)));
  await expect(convert(folder)).rejects.toThrow(/is in .*00001-of-00003.safetensors and again in model-00002/);
});

test.each([
  [['consolidated-00001-of-00001.safetensors'], /vendor's own layout.*model.safetensors/],
  [['README.md'], /holds no weights/],
])('a folder with only %s is refused', async (names, message) => {
  const other = scratch();
  for (const name of names) fs.writeFileSync(join(other, name), 'x');
  await expect(convert(other)).rejects.toThrow(message);
});
