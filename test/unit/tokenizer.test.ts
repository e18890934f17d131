import * as fs from 'node:fs';
import { join } from 'node:path';
import { beforeEach, expect, test } from 'vitest';
import { identifySplitter } from '../../src/models/tokenizers/pre-tokenizer.ts';
import { digest, editJson, scratch } from '../support/files.ts';
import { tokenizerJson, writeLlama } from '../support/models.ts';
import { convert, openGguf } from '../support/outputs.ts';

let folder: string;
const at = (name) => join(folder, name);
const metadata = async (options?) => (await openGguf((await convert(folder, options)).path)).metadata;

beforeEach(() => {
  folder = scratch();
  writeLlama(folder);
});

test('a short vocabulary is padded, and added tokens get their types', async () => {
  editJson(
    at('tokenizer.json'),
    (json) => void json.added_tokens.push({ id: 259, content: '<think>' }, { id: 261, content: '<|tool|>' }),
  );
  const keys = await metadata();
  expect(keys['tokenizer.ggml.tokens'].slice(257)).toEqual([
    'the',
    '<|end|>',
    '<think>',
    '[PAD260]',
    '<|tool|>',
    '[PAD262]',
    '[PAD263]',
  ]);
  expect(keys['tokenizer.ggml.token_type'].slice(257)).toEqual([1, 3, 4, 5, 3, 5, 5]);
  expect(keys).toMatchObject({
    'tokenizer.ggml.merges': ['t h', 'th e'],
    'tokenizer.ggml.eos_token_id': 258,
    'tokenizer.ggml.add_bos_token': false,
  });
});

test('tokens beyond the embedding are named, with the remedy', async () => {
  editJson(at('tokenizer.json'), (json) => void json.added_tokens.push({ id: 264, content: '<pad>', special: true }));
  await expect(convert(folder)).rejects.toThrow(
    /beyond the embedding's 264 rows: "<pad>" \(264\).*resize_token_embeddings/,
  );
});

test('the post-processor tells whether a text starts with a marker', async () => {
  const template = {
    type: 'TemplateProcessing',
    single: [{ SpecialToken: { id: '<|end|>' } }, { Sequence: { id: 'A' } }],
  };
  editJson(at('tokenizer.json'), (json) => ({
    ...json,
    post_processor: { type: 'Sequence', processors: [{ type: 'ByteLevel' }, template] },
  }));
  expect(await metadata()).toMatchObject({
    'tokenizer.ggml.add_bos_token': true,
    'tokenizer.ggml.bos_token_id': 258,
    'tokenizer.ggml.add_eos_token': false,
  });
});

test('unknown splitting rules stop the job, show the rules, and can be overruled', async () => {
  editJson(at('tokenizer.json'), (json) => ({
    ...json,
    pre_tokenizer: { type: 'Split', pattern: { Regex: '[aeiou]+' }, behavior: 'Isolated' },
  }));
  await expect(convert(folder)).rejects.toThrow(/\[aeiou\]\+\n.*--pre-tokenizer/);
  expect((await metadata({ preTokenizer: 'viking' }))['tokenizer.ggml.pre']).toBe('viking');
});

const LLAMA3 = String.raw`(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+`;
const POSSESSIVE = String.raw`'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]++[\r\n]*|\s*[\r\n]|\s+(?!\S)|\s+`;
const bytes = (settings) => ({ type: 'ByteLevel', add_prefix_space: false, ...settings });
const split = (Regex) => [{ type: 'Split', pattern: { Regex }, behavior: 'Isolated' }, bytes({ use_regex: false })];

test.each([
  ['llama-bpe', split(LLAMA3), true],
  ['llama-bpe', split(POSSESSIVE), true],
  ['dbrx', split(LLAMA3.replaceAll('\\r\\n', '\r\n')), false],
  ['qwen2', split(LLAMA3.replace('{1,3}', '{1}')), false],
  ['smollm', [{ type: 'Digits', individual_digits: true }, bytes()], false],
  [undefined, [bytes({ add_prefix_space: true })], false],
  [undefined, split(LLAMA3.replace('{1,3}', '{1,4}')), false],
])('rules are recognised as %s', (name, pretokenizers, wholeWords) => {
  expect(
    identifySplitter({ pre_tokenizer: { type: 'Sequence', pretokenizers }, model: { ignore_merges: wholeWords } }).name,
  ).toBe(name);
});

test('vocab.json and merges.txt give the same file as tokenizer.json', async () => {
  const expected = digest((await convert(folder)).path);
  fs.rmSync(at('tokenizer.json'));
  fs.writeFileSync(at('vocab.json'), JSON.stringify(tokenizerJson().model.vocab));
  fs.writeFileSync(at('merges.txt'), '\ufeff#version: 0.2\r\nt h\r\nth e\r\n');
  editJson(at('tokenizer_config.json'), (settings) => ({ ...settings, tokenizer_class: 'GPT2Tokenizer' }));
  expect(digest((await convert(folder)).path)).toBe(expected);
});

test('chat templates come from .jinja files first, and named ones are listed', async () => {
  expect((await metadata())['tokenizer.chat_template']).toBe('{{ messages[0].content }}');
  fs.writeFileSync(at('chat_template.jinja'), '\ufeffa\r\nb');
  fs.mkdirSync(at('additional_chat_templates'));
  fs.writeFileSync(at('additional_chat_templates/tool-use.jinja'), 'tools');
  expect(await metadata()).toMatchObject({
    'tokenizer.chat_template': 'a\nb',
    'tokenizer.chat_template.tool_use': 'tools',
    'tokenizer.chat_templates': ['tool_use'],
  });
});

test('a missing tokenizer is named', async () => {
  fs.rmSync(at('tokenizer.json'));
  await expect(convert(folder)).rejects.toThrow(/has no tokenizer. Put tokenizer.json/);
});
