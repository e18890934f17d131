import * as fs from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { edit, merge, quantize, repair, split, verify } from '../../src/index.ts';
import * as plant from '../support/faults.ts';
import { scratch } from '../support/files.ts';
import { openGguf } from '../support/outputs.ts';
import { llamaAnswer } from './logits.ts';
import { download, llama, python } from './peers.ts';

const real = download('HuggingFaceTB/SmolLM2-135M-Instruct');
const root = fs.mkdtempDisposableSync(join(tmpdir(), 'bitpress-'));
const whole = join(root.path, 'whole.gguf');
const logitsOf = (path) => llamaAnswer(path, 'The ferry leaves at').logits;
beforeAll(() => quantize({ source: real, to: 'q4_k_m', output: whole }));
afterAll(() => root.remove());

const kindsOf = async (source, against?) => (await verify({ source, against })).faults.map(({ kind }) => kind);
const partsIn = (folder) => fs.globSync(join(folder, '*-of-*.gguf')).sort();

test("llama-quantize's files pass, against their original too", async () => {
  const [floats, theirs] = [join(scratch(), 'bf16.gguf'), join(scratch(), 'theirs.gguf')];
  await quantize({ source: real, to: 'bf16', output: floats });
  llama('quantize', floats, theirs, 'Q3_K_M');
  expect(await kindsOf(theirs, real)).toEqual([]);
});

test('splits pass both ways between us and llama-gguf-split', async () => {
  const [ours, theirs, expected] = [scratch(), scratch(), logitsOf(whole)];
  await split({ source: whole, maxShardSize: '40MB', output: join(ours, 'm.gguf') });
  llama('gguf-split', '--merge', partsIn(ours)[0], join(ours, 'merged.gguf'));
  llama('gguf-split', '--split-max-size', '40M', whole, join(theirs, 'm'));
  await merge({ source: partsIn(theirs)[0], output: join(theirs, 'merged.gguf') });
  for (const path of [partsIn(ours)[0], partsIn(theirs)[0], join(ours, 'merged.gguf'), join(theirs, 'merged.gguf')]) {
    expect(await kindsOf(path)).toEqual([]);
    expect(logitsOf(path)).toEqual(expected);
  }
});

test('parts joined with cat load after repair, and an edited file still loads', async () => {
  const [folder, joined, edited] = [scratch(), join(scratch(), 'joined.gguf'), join(scratch(), 'edited.gguf')];
  llama('gguf-split', '--split-max-size', '40M', whole, join(folder, 'm'));
  plant.joinWithCat(partsIn(folder), joined);
  expect(() => logitsOf(joined)).toThrow();
  await repair({ source: joined });
  await edit({ source: joined, set: ['chat_template={{ x }}'], output: edited });
  expect((await openGguf(edited)).metadata['tokenizer.chat_template']).toBe('{{ x }}');
  for (const path of [joined, edited]) expect(logitsOf(path)).toEqual(logitsOf(whole));
});

test('damage to a real GGUF is found', async () => {
  const path = join(scratch(), 'damaged.gguf');
  fs.copyFileSync(whole, path);
  await plant.overwriteGgufTensor(path, 'blk.7.ffn_up.weight', 10_000, Buffer.alloc(8192));
  await plant.overwriteGgufTensor(path, 'token_embd.weight', 49_000 * 612, Buffer.alloc(152 * 612));
  await plant.overwriteGgufTensor(path, 'blk.9.attn_q.weight', 0, Buffer.from([0, 0x7c]));
  expect((await kindsOf(path)).sort()).toEqual(['non-finite', 'zeros', 'zeros']);
  fs.truncateSync(path, 60e6);
  expect(await kindsOf(path)).toEqual(['file']);
});

test('a real model with a stale index loads after repair, and lost values are named', async () => {
  const output = join(scratch(), 'shards');
  await split({ source: real, maxShardSize: '100MB', output });
  plant.staleIndex(output);
  expect(await kindsOf(output)).toContain('index');
  await repair({ source: output });
  expect(python('compare_outputs.py', JSON.stringify([[output, real]]))).toEqual([{ faults: [], gap: 0 }]);
  plant.zeroRows(output, 'model.embed_tokens.weight', 49_100, 52);
  expect((await repair({ source: output })).unmended).toMatchObject([{ kind: 'zeros', rows: [49_100, 49_151] }]);
});
