import * as fs from 'node:fs';
import { join } from 'node:path';
import { beforeEach, expect, test } from 'vitest';
import { edit, extract, graft, inspect, merge, split, verify } from '../../src/index.ts';
import { runCli } from '../support/cli.ts';
import { editTensors, INDEX } from '../support/faults.ts';
import { digest, editJson, scratch } from '../support/files.ts';
import { readConfig, readTensors, toFolder } from '../support/folders.ts';
import { useHub } from '../support/mock-hub.ts';
import { MIDSIZE, writeLlama, writeLlava } from '../support/models.ts';
import { convert, openGguf } from '../support/outputs.ts';

let source: string;
const fresh = (name = 'out') => join(scratch(), name);
const contents = (folder) =>
  Object.fromEntries(
    Object.entries(readTensors(folder)).map(([name, { dtype, shape, data }]) => [
      name,
      `${dtype} ${shape} ${Buffer.from(data).toString('base64')}`,
    ]),
  );
beforeEach(() => {
  source = fresh('tiny');
  writeLlama(source, { shards: 3 });
});

test('inspect counts unquantized parameters, folds layers and gives true offsets', async () => {
  const plain = await inspect({ source, manifest: true });
  expect(plain).toMatchObject({ family: 'LlamaForCausalLM', bitsPerWeight: 32, files: 3, tokenizer: { size: 259 } });
  expect(plain.groups).toContainEqual(expect.objectContaining({ name: 'model.layers.{0-1}.mlp.up_proj.weight' }));
  const { source_shard, data_offsets } = plain.manifest['model.norm.weight'];
  const bytes = fs.readFileSync(join(source, source_shard));
  expect(bytes.subarray(8 + Number(bytes.readBigUInt64LE())).subarray(...data_offsets)).toEqual(
    Buffer.from(readTensors(source)['model.norm.weight'].data),
  );
  for (const other of [(await toFolder(source, 'sdnq:uint4')).output, (await convert(source)).path])
    expect((await inspect({ source: other })).parameters).toBe(plain.parameters);
});

test('control characters in names do not reach the terminal', async () => {
  editTensors(source, (tensors) => ({ ...tensors, 'a\u001b[2J\u009b\rb': tensors['model.norm.weight'] }));
  for (const args of [['inspect'], ['inspect', '--manifest'], ['inspect', '--json'], ['verify']]) {
    const { stdout, stderr } = await runCli([...args, source]);
    expect(stdout).toContain('[2J');
    expect((stdout + stderr).replaceAll('\n', '')).not.toMatch(/\p{Cc}/u);
  }
});

test('an index cannot lead outside its folder', async () => {
  fs.copyFileSync(join(source, 'model-00001-of-00003.safetensors'), join(source, '..', 'outside.safetensors'));
  editJson(join(source, INDEX), () => ({ weight_map: { 'model.embed_tokens.weight': '../outside.safetensors' } }));
  const outcome = await inspect({ source, manifest: true }).then(JSON.stringify, String);
  expect(outcome).not.toContain('"source_shard":"../');
  expect((await verify({ source })).faults).not.toEqual([]);
});

test('split then merge gives back the same GGUF file and the same safetensors', async () => {
  const { path } = await convert(source);
  const { files } = await split({ source: path, maxShardSize: '300kB', output: fresh('m.gguf') });
  expect(files.length).toBeGreaterThan(2);
  expect(Math.max(...files.map(({ bytes }) => bytes))).toBeLessThanOrEqual(300_000);
  const [whole, shards, merged] = [fresh('whole.gguf'), fresh(), fresh()];
  await merge({ source: files[0].path, output: whole });
  expect(digest(whole)).toBe(digest(path));

  await split({ source, maxShardSize: '600kB', output: shards });
  expect((await verify({ source: shards })).faults).toEqual([]);
  await merge({ source: shards, output: merged });
  expect(fs.globSync('model*', { cwd: merged })).toEqual(['model.safetensors']);
  expect(contents(merged)).toEqual(contents(source));
});

test.each([
  ['m.gguf.part1of3', 'm.gguf.part2of3', 'm.gguf.part3of3'],
  ['xaa', 'xab', 'xac'],
  ['m-00001-of-00003.gguf', 'm-00002-of-00003.gguf', 'm-00003-of-00003.gguf'],
])('merge joins raw pieces such as %s, and misses a lost one', async (...names) => {
  const { path } = await convert(source);
  const [bytes, folder, output] = [fs.readFileSync(path), scratch(), fresh('whole.gguf')];
  for (const [at, name] of names.entries())
    fs.writeFileSync(join(folder, name), bytes.subarray(at * 400_000, at === 2 ? undefined : (at + 1) * 400_000));
  await merge({ source: join(folder, names[0]), output });
  expect(digest(output)).toBe(digest(path));
  fs.rmSync(join(folder, names[2]));
  await expect(merge({ source: join(folder, names[0]), output: fresh('short.gguf') })).rejects.toMatchObject({
    kind: 'model',
  });
});

test('a tower that is extracted and grafted onto the text model gives back the whole', async () => {
  const [llava, tower, text, whole] = [fresh(), fresh(), fresh(), fresh()];
  writeLlava(llava, { shards: 2 });
  await extract({ source: llava, match: ['vision_tower.*', 'multi_modal_projector.*'], output: tower });
  expect(fs.readdirSync(tower)).toEqual([
    'config.json',
    'manifest.json',
    'model.safetensors',
    'preprocessor_config.json',
  ]);
  expect(Object.keys(readConfig(tower, 'manifest.json'))).toEqual(Object.keys(readTensors(tower)).sort());
  writeLlama(text);
  await graft({ base: text, donor: tower, output: whole });
  expect(contents(whole)).toEqual(contents(llava));
  expect(readConfig(whole)).toMatchObject({ model_type: 'llava', text_config: { hidden_size: 256 } });
});

test('scales travel with their weights, and shapes must fit', async () => {
  const { output: packed } = await toFolder(source, 'sdnq:uint4');
  const [output, match] = [fresh(), 'model.layers.0.mlp.up_proj.weight'];
  await graft({ base: source, donor: packed, match, output });
  expect(contents(output)['model.layers.0.mlp.up_proj.scale']).toBe(
    contents(packed)['model.layers.0.mlp.up_proj.scale'],
  );
  expect((await verify({ source: output, against: source })).faults).toEqual([]);
  const wide = fresh();
  writeLlama(wide, { config: { intermediate_size: 512 } });
  await expect(graft({ base: source, donor: wide, match, output: fresh() })).rejects.toThrow(
    /\[512,256\] in the donor/,
  );
});

test('extract fetches little more than its tensors from the Hub', async () => {
  writeLlama(source, { config: MIDSIZE, shards: 3 });
  const [hub, output, name] = [await useHub(source), fresh(), 'model.layers.1.self_attn.q_proj.weight'];
  await extract({ source: 'test/model', match: name, output });
  expect(readTensors(output)[name].data).toEqual(readTensors(source)[name].data);
  expect(hub.bytesServed).toBeLessThan(2 ** 21);
});

test('edit changes a template, a key and a name, and no tensor bytes', async () => {
  const [{ path }, output, template] = [await convert(source), fresh('e.gguf'), fresh('chat.jinja')];
  fs.writeFileSync(template, '\uFEFF{{ new }}');
  const set = [`chat_template=@${template}`, 'llama.context_length=64'];
  await edit({ source: path, output, set, delete: ['general.name'], rename: ['output.weight=head.weight'] });
  const [before, after] = [await openGguf(path), await openGguf(output)];
  expect(after.metadata).toMatchObject({ 'tokenizer.chat_template': '{{ new }}', 'llama.context_length': 64 });
  expect(after.metadata['general.name']).toBeUndefined();
  expect(after.bytesOf('head.weight')).toEqual(before.bytesOf('output.weight'));

  const folder = fresh();
  await edit({ source, output: folder, set: [set[0]] });
  expect(fs.readFileSync(join(folder, 'chat_template.jinja'), 'utf8')).toBe('{{ new }}');
  expect(readConfig(folder, 'tokenizer_config.json').chat_template).toBeUndefined();
  expect(contents(folder)).toEqual(contents(source));
  await expect(edit({ source: path, output: path, set, force: true })).rejects.toMatchObject({ kind: 'usage' });
});
