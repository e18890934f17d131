import { gguf } from '../../formats/gguf/values.ts';
import { readText } from '../../io/text.ts';
import { modelError } from '../../runtime/errors.ts';
import type { Keys } from '../family.ts';
import { flatten, type TokenizerFiles } from './files.ts';
import { TokenType, type Vocabulary } from './vocabulary.ts';

/** BERT's tokenizer. It marks the pieces that continue a word, where llama.cpp marks those that start one. */
export async function describeWordPiece(
  { json, settings, folder }: TokenizerFiles,
  vocabulary: Vocabulary,
  tokenTypes: number,
): Promise<Keys> {
  // Older files name no type.
  if (json && (json.model.type === 'BPE' || json.model.merges.length > 0))
    throw modelError(`The tokenizer of ${folder.label} is not WordPiece, which llama.cpp's bert needs.`);
  const lines = json ? [] : (await readText(folder.require('vocab.txt'))).replace(/\r?\n$/, '').split(/\r?\n/);
  for (const [text, id] of json ? json.model.vocab : lines.map((line, id) => [line, id] as const)) {
    if (/^\[(PAD|UNK|CLS|SEP|MASK)\]$/.test(text)) vocabulary.set(id, text, TokenType.control);
    else vocabulary.set(id, text.startsWith('##') && text.length > 2 ? text.slice(2) : `▁${text}`, TokenType.normal);
  }
  const normalizer = flatten(json?.normalizer).find(({ type }) => type === 'BertNormalizer');
  const lowers = Boolean(normalizer?.lowercase ?? settings.do_lower_case ?? true);
  return {
    model: gguf.string('bert'),
    pre: gguf.string('default'),
    token_type_count: gguf.u32(tokenTypes),
    'normalizer.lowercase': gguf.bool(lowers),
    'normalizer.strip_accents': gguf.bool(Boolean(normalizer?.strip_accents ?? lowers)),
  };
}
