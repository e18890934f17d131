import { gguf } from '../../formats/gguf/values.ts';
import { readJson, readText } from '../../io/text.ts';
import { modelError } from '../../runtime/errors.ts';
import type { Keys } from '../family.ts';
import { type TokenizerFiles, vocabularySchema } from './files.ts';
import { identifySplitter } from './pre-tokenizer.ts';
import { BYTE_TOKEN, TokenType, type Vocabulary } from './vocabulary.ts';

/** Without tokenizer.json, the splitting rules are those that the tokenizer's class has built in. */
const SPLITTER_OF_CLASS = new Map([
  ['GPT2Tokenizer', 'gpt-2'],
  ['Qwen2Tokenizer', 'qwen2'],
]);
const CLASS_OF_ARCHITECTURE: Record<string, string> = {
  gpt2: 'GPT2Tokenizer',
  qwen2: 'Qwen2Tokenizer',
  qwen3: 'Qwen2Tokenizer',
};

/** Names for the same rules that also set how llama.cpp treats a family's spaces and markers. */
const OWN_NAMES: Record<string, string> = {
  'command-r smollm': 'command-r',
  'cohere2 smollm': 'command-r',
  'glm4moe llama-bpe': 'glm4',
};

async function readTables({ json, folder }: TokenizerFiles) {
  if (json) return json.model;
  const lines = (await readText(folder.require('merges.txt'))).split(/\r?\n/);
  const merges = lines.filter((line, index) => line !== '' && !(index === 0 && line.startsWith('#version')));
  return { vocab: await readJson(folder.require('vocab.json'), vocabularySchema), merges };
}

function splitterOf({ json, settings, folder }: TokenizerFiles, architecture: string): string {
  const className = settings.tokenizer_class?.replace(/Fast$/, '') ?? CLASS_OF_ARCHITECTURE[architecture] ?? 'no class';
  const { name, rules } = json
    ? identifySplitter(json)
    : { name: SPLITTER_OF_CLASS.get(className), rules: [className] };
  if (name) return OWN_NAMES[`${architecture} ${name}`] ?? name;
  throw modelError(
    `The tokenizer of ${folder.label} splits text by rules that match no known llama.cpp pre-tokenizer:\n  ${rules.join('\n  ')}\n` +
      'If llama.cpp has one for them, name it with --pre-tokenizer.',
  );
}

const spaceless = (side: string) => (side.includes(' ') ? side.replaceAll(' ', 'Ġ') : side);

/** GPT-2's kind of BPE: merges over bytes, each written as one printable character. */
export async function describeByteLevel(
  files: TokenizerFiles,
  vocabulary: Vocabulary,
  architecture: string,
  preTokenizer: string | undefined,
): Promise<Keys> {
  const pre = preTokenizer ?? splitterOf(files, architecture);
  const { vocab, merges } = await readTables(files);
  for (const [text, id] of vocab) vocabulary.set(id, text, TokenType.normal);
  const joined = merges.map((merge) =>
    typeof merge === 'string' ? merge : `${spaceless(merge[0])} ${spaceless(merge[1])}`,
  );
  return { model: gguf.string('gpt2'), pre: gguf.string(pre), merges: gguf.strings(joined) };
}

/** Merges over characters, with ▁ for a space and single bytes as a last resort. */
export async function describeGemma4(files: TokenizerFiles, vocabulary: Vocabulary): Promise<Keys> {
  const { vocab, merges } = await readTables(files);
  for (const [text, id] of vocab) vocabulary.set(id, text, BYTE_TOKEN.test(text) ? TokenType.byte : TokenType.normal);
  const joined = merges.map((merge) => [merge].flat().join(' '));
  return { model: gguf.string('gemma4'), merges: gguf.strings(joined), add_space_prefix: gguf.bool(false) };
}
