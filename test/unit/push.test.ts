import * as fs from 'node:fs';
import { join } from 'node:path';
import { beforeEach, expect, test, vi } from 'vitest';
import { push, quantize, repair, verify } from '../../src/index.ts';
import { plantJoyCaptionFaults, zeroRows } from '../support/faults.ts';
import { scratch } from '../support/files.ts';
import { readTensors, toFolder } from '../support/folders.ts';
import { useHub } from '../support/mock-hub.ts';
import { shardName, writeLlama, writeLlava } from '../support/models.ts';

const repo = 'test/model';
const HEADER_FETCH = 2 ** 18;
let source: string;
beforeEach(() => {
  source = join(scratch(), 'tiny');
  writeLlama(source, { shards: 2 });
});

async function loggedIn(folder?) {
  const hub = await useHub(folder);
  hub.requiredToken = 'hf_secret';
  vi.stubEnv('HF_TOKEN', 'hf_secret');
  return hub;
}

test("a new repo is private and gets the model's files alone, in one commit", async () => {
  for (const name of ['.env', 'notes.txt', 'train.py', 'LICENSE']) fs.writeFileSync(join(source, name), 'text');
  const hub = await loggedIn();
  await push({ source, repo });
  expect(hub.creation).toMatchObject({ name: 'model', visibility: 'private' });
  expect(hub.commits).toHaveLength(1);
  expect([...hub.files.keys()].filter((name) => !/json$|safetensors$/.test(name))).toEqual(['LICENSE', 'README.md']);
  expect(hub.files.get(shardName(0, 2)).equals(fs.readFileSync(join(source, shardName(0, 2))))).toBe(true);
  expect(hub.requests.filter(({ origin, authorization }) => origin === 'storage' && authorization)).toEqual([]);
});

test('stale shards go in the same commit, and other files stay', async () => {
  const old = scratch();
  writeLlama(old, { shards: 3 });
  fs.writeFileSync(join(old, 'other.gguf'), 'other');
  fs.writeFileSync(join(old, 'README.md'), 'Words of the owner.');
  const hub = await loggedIn(old);
  const { removed } = await push({ source, repo });
  expect(removed).toEqual([0, 1, 2].map((index) => shardName(index, 3)));
  expect([hub.commits.length, hub.files.has('other.gguf'), hub.creation]).toEqual([1, true, undefined]);
  expect(String(hub.files.get('README.md'))).toContain('Words of the owner.');
});

test('a broken model is refused before the Hub hears of it', async () => {
  const hub = await loggedIn();
  zeroRows(source, 'model.layers.0.mlp.up_proj.weight', 10, 50);
  await expect(push({ source, repo })).rejects.toThrow(/nothing was pushed.*rows 10 to 59/s);
  expect(hub.requests).toEqual([]);
});

test('429 and 5xx are retried, and a second try sends no shard again', async () => {
  const hub = await loggedIn();
  const statuses = [429, 503, 500];
  hub.refuse = (path) => (path.includes('/commit/') ? 403 : /part|batch/.test(path) && statuses.shift());
  await expect(push({ source, repo })).rejects.toMatchObject({ kind: 'hub' });
  const sent = hub.bytesReceived;
  hub.refuse = () => false;
  await push({ source, repo });
  expect([statuses.length, hub.bytesReceived - sent, hub.commits.length]).toEqual([0, 0, 1]);
  expect((await verify({ source: repo, against: source })).faults).toEqual([]);
});

test('quantize --push writes a card with the licence, recipe and errors, and no local path', async () => {
  fs.writeFileSync(join(source, 'README.md'), '---\nlicense: mit\n---\n');
  const hub = await loggedIn();
  await quantize({ source, to: 'q4_k_m', output: join(scratch(), 'm.gguf'), push: repo, public: true });
  const card = String(hub.files.get('README.md'));
  expect(card).toMatch(/license: mit.*Source: `tiny`.*Recipe: .*Q4_K_M.*blk\.\d.*%/s);
  expect(card).not.toContain(source);
  expect([hub.creation.visibility, hub.commits[0].changed]).toEqual(['public', ['+README.md', '+m.gguf']]);
});

test('repair --push commits only what changes, and downloads no other shard', async () => {
  const llava = join(scratch(), 'llava');
  writeLlava(llava);
  const { output } = await toFolder(llava, 'sdnq:uint4', { groupSize: 128, maxShardSize: '400kB' });
  const name = await plantJoyCaptionFaults(output);
  const shard = readTensors(output)[name].file;
  const hub = await loggedIn(output);
  const served = new Map();
  hub.tamper = ({ name, body }) => void served.set(name, (served.get(name) ?? 0) + body.length);
  await repair({ source: repo, push: true });
  expect(hub.commits).toHaveLength(1);
  expect(hub.commits[0].changed.filter((path) => !path.endsWith('.json'))).toEqual([`+${shard}`]);
  for (const [file, bytes] of served)
    if (file.endsWith('.safetensors') && file !== shard) expect(bytes).toBeLessThanOrEqual(HEADER_FETCH);
  expect((await verify({ source: repo })).faults).toEqual([]);
});
