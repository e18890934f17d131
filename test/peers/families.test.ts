import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { convert, openGguf } from '../support/outputs.ts';
import { relativeError } from '../support/reference-decoder.ts';
import { llamaAnswer } from './logits.ts';
import { download, llama, python } from './peers.ts';

const REAL = 'HuggingFaceTB/SmolLM2-135M-Instruct';
const root = mkdtempSync(join(tmpdir(), 'bitpress-'));
let answers: Record<string, { text: string; ids: number[]; logits: number[] }>;

beforeAll(() => {
  answers = python('make_models.py', root, download(REAL));
});
afterAll(() => rmSync(root, { recursive: true }));

test.each([
  ['llama', 'default'],
  ['llama-linear', 'default'],
  ['llama3', 'llama-bpe'],
  ['mistral', 'tekken'],
  ['qwen2', 'qwen2'],
  ['qwen2-yarn-factor', 'qwen2'],
  ['qwen3', 'qwen2'],
  ['gpt2', 'gpt-2'],
  ['real', 'smollm'],
])("%s under llama.cpp gives transformers' tokens and logits", async (name, pre) => {
  const { path } = await convert(name === 'real' ? REAL : join(root, name), { to: 'f32' });
  const expected = answers[name];
  const { ids, logits } = llamaAnswer(path, expected.text);
  expect((await openGguf(path)).metadata['tokenizer.ggml.pre']).toBe(pre);
  expect(ids).toEqual(expected.ids);
  expect(relativeError(expected.logits, logits)).toBeLessThan(2e-3);
});

test("the README's model streams from the Hub, and answers through its chat template", async ({ onTestFinished }) => {
  process.env.HF_HUB_CACHE = join(root, 'empty-cache');
  onTestFinished(() => void delete process.env.HF_HUB_CACHE);
  const { path } = await convert(REAL, { to: 'q4_k_m' });
  writeFileSync(join(root, 'question'), 'What is the capital of France?');
  const { stdout } = llama('completion', '-m', path, '-f', join(root, 'question'), '-n', 12, '-st', '--temp', 0);
  expect(stdout).toMatch(/assistant\s+The capital of France is Paris/);
});
