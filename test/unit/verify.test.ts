import * as fs from 'node:fs';
import { join } from 'node:path';
import { beforeEach, expect, test } from 'vitest';
import { diff, edit, repair, split, verify } from '../../src/index.ts';
import { runCli } from '../support/cli.ts';
import * as plant from '../support/faults.ts';
import { digest, editJson, scratch } from '../support/files.ts';
import { digests, readConfig, readTensors, toFolder } from '../support/folders.ts';
import { MIDSIZE, safetensorsHeader, shardName, writeLlama, writeLlava } from '../support/models.ts';
import { convert } from '../support/outputs.ts';

const UP = 'model.layers.0.mlp.up_proj.weight';
const TABLE = 'model.embed_tokens.weight';
let source: string;
beforeEach(() => {
  source = join(scratch(), 'tiny');
  writeLlama(source, { shards: 3 });
});

const faultsOf = async (path, against?) => (await verify({ source: path, against })).faults;
const rawShard = (text, bytes) => {
  const json = Buffer.from(text);
  const header = Buffer.concat([safetensorsHeader({}).subarray(0, 8), json]);
  header.writeBigUInt64LE(BigInt(json.length));
  fs.writeFileSync(join(source, shardName(2, 3)), Buffer.concat([header, Buffer.alloc(bytes, 1)]));
};
const entry = (name, from, to) => `"${name}":{"dtype":"U8","shape":[${to - from}],"data_offsets":[${from},${to}]}`;

test.each(['f16', 'q4_k_m', 'iq4_xs', 'tq2_0', 'mxfp4_moe'])(
  'a sound %s passes, against its original too',
  async (to) => {
    const { path, result } = await convert(source, { to });
    const { faults, errors } = await verify({ source: path, against: source });
    expect(faults).toEqual([]);
    const errorOf = (list) => list.find(({ name }) => name === 'blk.1.attn_q.weight').error;
    expect(errorOf(errors)).toBeCloseTo(errorOf(result.outputs[0].tensors), 4);
  },
);

test.each(['sdnq:uint4', 'sdnq:int8', 'hf:bf16'])('a sound %s passes, against its original too', async (to) => {
  expect(await faultsOf((await toFolder(source, to)).output, source)).toEqual([]);
});

const DAMAGE = {
  'a short shard': [() => fs.truncateSync(join(source, shardName(1, 3)), 50_000), 'file', /00002-of-00003/],
  'a missing shard': [() => fs.rmSync(join(source, shardName(1, 3))), 'file', /00002-of-00003/],
  overlaps: [() => rawShard(`{${entry('a', 0, 8)},${entry('b', 4, 12)}}`, 12), 'file', /starts at byte .* ends at/],
  'a key twice': [() => rawShard(`{${entry('a', 0, 8)},${entry('a', 0, 8)}}`, 8), 'file', /twice|duplicate/i],
  'a stale index': [() => plant.staleIndex(source), 'index', /wrong shard/],
  'a wrong total': [
    () => editJson(join(source, plant.INDEX), (index) => ({ ...index, metadata: { total_size: 5 } })),
    'index',
    /total size of 5/,
  ],
  zeros: [() => plant.zeroRows(source, UP, 100, 20), 'zeros', /up_proj.* rows 100 to 119/],
  'a zeroed tail of real tokens': [() => plant.zeroRows(source, TABLE, 256, 8), 'zeros', /rows 256 to 257/],
  NaN: [
    () => plant.editTensors(source, (tensors) => void tensors[UP].values.fill(Number.NaN, 7 * 256, 7 * 256 + 1)),
    'non-finite',
    /up_proj.* row 7/,
  ],
  'a vocabulary that disagrees': [
    () => editJson(join(source, 'config.json'), (config) => ({ ...config, vocab_size: 300 })),
    'vocabulary',
    /264 rows.*300/,
  ],
  'a quantized norm': [
    () => plant.editTensors(source, (tensors) => void Object.assign(tensors['model.norm.weight'], { dtype: 'I32' })),
    'norm',
    /model\.norm\.weight/,
  ],
};

test.each(Object.keys(DAMAGE))('verify finds %s', async (name) => {
  const [damage, kind, message] = DAMAGE[name];
  damage();
  expect(await faultsOf(source)).toContainEqual(
    expect.objectContaining({ kind, message: expect.stringMatching(message) }),
  );
});

test('zero rows of special and unused tokens, and one dead neuron, are no damage', async () => {
  plant.zeroRows(source, TABLE, 258, 6);
  plant.zeroRows(source, UP, 9, 1);
  expect(await faultsOf(source)).toEqual([]);
});

test('zeros are followed across tiles and threads', async () => {
  writeLlama(source, { config: MIDSIZE, shards: 3 });
  plant.zeroRows(source, UP, 4000, 500);
  expect((await faultsOf(source)).map(({ rows }) => rows)).toEqual([[4000, 4499]]);
});

test('in GGUF, zeroed blocks and a NaN scale are named by row, and the command exits with 1', async () => {
  const { path } = await convert(source);
  await plant.overwriteGgufTensor(path, 'blk.0.ffn_up.weight', 272 * 10, Buffer.alloc(272 * 30));
  await plant.overwriteGgufTensor(path, 'blk.1.attn_q.weight', 272 * 5 + 34, Buffer.from([0, 0x7e]));
  const { status, stdout } = await runCli(['verify', path]);
  expect(status).toBe(1);
  expect(stdout).toMatch(/blk\.0\.ffn_up\.weight.*rows 10 to 39/);
  expect(stdout).toMatch(/blk\.1\.attn_q\.weight.*NaN.*row 5/);
});

test('only the original shows that rows were swapped for others', async () => {
  const { output } = await toFolder(source, 'hf:f32');
  plant.editTensors(output, (tensors) => void tensors[UP].values.copyWithin(0, 256 * 100, 256 * 104));
  expect(await faultsOf(output)).toEqual([]);
  expect(await faultsOf(output, source)).toMatchObject([{ kind: 'original', tensor: UP }]);
});

test('an SDNQ config with the wrong group size is a fault', async () => {
  const { output } = await toFolder(source, 'sdnq:uint4', { groupSize: 128 });
  editJson(join(output, 'config.json'), (config) => void Object.assign(config.quantization_config, { group_size: 64 }));
  expect((await faultsOf(output)).map(({ kind }) => kind)).toContain('quantization');
});

test('repair mends the three JoyCaption faults in place, and keeps what it replaces', async () => {
  const llava = join(scratch(), 'llava');
  const original = writeLlava(llava);
  const { output } = await toFolder(llava, 'sdnq:uint4', { groupSize: 128, maxShardSize: '400kB' });
  const stranded = await plant.plantJoyCaptionFaults(output);
  const before = digests(output);
  expect(new Set((await faultsOf(output)).map(({ kind }) => kind))).toEqual(
    new Set(['index', 'skip-list', 'stranded']),
  );

  const { unmended, originals, files } = await repair({ source: output });
  expect(unmended).toEqual([]);
  expect(await faultsOf(output)).toEqual([]);
  expect(readTensors(output)[stranded].shape).toEqual(original[stranded].shape);
  expect(files.filter((name) => name.endsWith('.safetensors'))).toHaveLength(1);
  expect(digests(originals)).toEqual(Object.fromEntries(files.map((name) => [name, before[name]])));
  expect((await repair({ source: output })).changes).toEqual([]);
});

test('repair takes a wrong prefix off in a copy, and names what it cannot mend', async () => {
  plant.zeroRows(source, UP, 100, 20);
  const expected = readTensors(source);
  plant.editTensors(source, (tensors) =>
    Object.fromEntries(Object.entries(tensors).map(([name, tensor]) => [`_orig_mod.${name}`, tensor])),
  );
  const [before, output] = [digests(source), join(scratch(), 'mended')];
  const { unmended } = await repair({ source, output });
  expect(unmended.map(({ kind }) => kind)).toEqual(['zeros']);
  expect(readTensors(output)).toEqual(expected);
  expect(Object.keys(readConfig(output, plant.INDEX).weight_map)).toContain(UP);
  expect(digests(source)).toEqual(before);
});

test('GGUF parts that were joined with cat, or renumbered, are found and mended', async () => {
  const { path } = await convert(source);
  const parts = (await split({ source: path, maxShardSize: '400kB', output: join(scratch(), 'm.gguf') })).files;
  const joined = join(scratch(), 'joined.gguf');
  plant.joinWithCat(
    parts.map((file) => file.path),
    joined,
  );
  expect(await faultsOf(joined)).toMatchObject([{ kind: 'splits', mendable: true }]);
  await repair({ source: joined });
  expect(digest(joined)).toBe(digest(path));

  const second = parts[1].path;
  const sound = digest(second);
  plant.overwrite(second, fs.readFileSync(second).indexOf('split.no') + 12, Buffer.from([7]));
  expect(await faultsOf(parts[0].path)).toMatchObject([{ kind: 'splits' }]);
  await repair({ source: parts[0].path });
  expect(digest(second)).toBe(sound);
});

test('diff gives changed metadata, missing tensors and distances, across formats', async () => {
  const { path } = await convert(source, { to: 'f32' });
  const across = await diff({ a: source, b: path });
  expect([across.onlyInA, across.onlyInB, across.distances.filter(({ error }) => error > 0)]).toEqual([[], [], []]);
  const output = join(scratch(), 'edited');
  await edit({ source, output, set: ['rms_norm_eps=0.5'], rename: ['model.norm=model.last'] });
  expect(await diff({ a: source, b: output })).toMatchObject({
    metadata: [{ key: 'rms_norm_eps', a: 1e-5, b: 0.5 }],
    onlyInA: ['model.norm.weight'],
    onlyInB: ['model.last.weight'],
  });
});
