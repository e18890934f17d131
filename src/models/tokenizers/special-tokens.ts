import { z } from 'zod';
import { gguf } from '../../formats/gguf/values.ts';
import type { Config } from '../config.ts';
import type { Keys } from '../family.ts';
import { flatten, type TokenizerFiles } from './files.ts';
import { TokenType, type Vocabulary } from './vocabulary.ts';

/** GGUF's name for each role. "seperator" is its spelling. */
const ROLES = { bos: 'bos', eos: 'eos', unk: 'unknown', sep: 'seperator', pad: 'padding', mask: 'mask' } as const;

const BERT_NAMES = {
  cls_token: '[CLS]',
  sep_token: '[SEP]',
  unk_token: '[UNK]',
  pad_token: '[PAD]',
  mask_token: '[MASK]',
};

const templateSchema = z.array(z.object({ SpecialToken: z.object({ id: z.string() }).optional() }));
const idSchema = z
  .union([z.int(), z.array(z.int()).transform(([first]) => first)])
  .optional()
  .catch(undefined);

/** The tokens that the post-processor puts before and after a text. */
function framing({ json }: TokenizerFiles): { before?: string | undefined; after?: string | undefined } {
  const template = flatten(json?.post_processor).find(({ type }) => type === 'TemplateProcessing');
  const parts = templateSchema.safeParse(template?.single).data ?? [];
  return { before: parts[0]?.SpecialToken?.id, after: parts.at(-1)?.SpecialToken?.id };
}

/** A token named in the tokenizer's files wins over an id in config.json, which is often stale. */
export function describeSpecialTokens(files: TokenizerFiles, config: Config, vocabulary: Vocabulary, kind: string) {
  const { json } = files;
  const isBert = kind === 'WordPiece';
  const settings = { ...(isBert && BERT_NAMES), ...files.settings };
  const { before, after } = isBert ? { before: settings.cls_token, after: settings.sep_token } : framing(files);
  const keys: Keys = {
    // llama.cpp's own default differs from one pre-tokenizer to the next, so it is never relied on.
    add_bos_token: gguf.bool(
      settings.add_bos_token ?? (json || isBert ? before !== undefined : kind === 'SentencePiece'),
    ),
    add_eos_token: gguf.bool(settings.add_eos_token ?? after !== undefined),
  };
  for (const [role, name] of Object.entries(ROLES) as [keyof typeof ROLES, string][]) {
    const text = (role === 'bos' ? before : isBert && role === 'eos' ? after : undefined) ?? settings[`${role}_token`];
    const named = text ? vocabulary.tokens.indexOf(text) : -1;
    const id = named >= 0 ? named : config.read({ [`${role}_token_id`]: idSchema })[`${role}_token_id`];
    if (id === undefined || id < 0 || id >= vocabulary.tokens.length) continue;
    keys[`${name}_token_id`] = gguf.u32(id);
    // Older tokenizers name their marker without listing it as an added token.
    const isMarker = /^<\|.*\|>$/.test(vocabulary.tokens[id] ?? '');
    if (isMarker && vocabulary.types[id] === TokenType.normal) vocabulary.types[id] = TokenType.control;
  }
  return keys;
}
