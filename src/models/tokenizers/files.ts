// The parts of a tokenizer's JSON files that a conversion needs.
import { z } from 'zod';
import type { Folder } from '../../io/folder.ts';
import { readJson } from '../../io/text.ts';

/** A step of a normalizer, pre-tokenizer or post-processor. */
export interface Step {
  type: string;
  [setting: string]: unknown;
}

const tokenId = z.int().min(0);
const step: z.ZodType<Step> = z.looseObject({ type: z.string() });
const steps = z.array(step);

const NOT_A_VOCABULARY = 'expected tokens with their ids';

/** Tokens with their ids. Listing a quarter of a million keys is slow, so it is done once, and not by `Object.entries`. */
export const vocabularySchema = z
  .custom<Record<string, number>>((value) => value instanceof Object, NOT_A_VOCABULARY)
  .transform((ids) => Object.keys(ids).map((text) => [text, ids[text] as number] as const))
  .refine((tokens) => tokens.every(([, id]) => Number.isSafeInteger(id) && id >= 0), NOT_A_VOCABULARY);

const isText = (value: unknown) => typeof value === 'string';
const mergesSchema = z.custom<(string | [string, string])[]>(
  (value) =>
    Array.isArray(value) &&
    value.every((merge) => isText(merge) || (merge?.length === 2 && isText(merge[0]) && isText(merge[1]))),
  'expected a list of merges',
);

const addedToken = z.object({ content: z.string(), special: z.boolean().default(false) });

const tokenizerSchema = z.object({
  added_tokens: z.array(addedToken.extend({ id: tokenId })).default([]),
  normalizer: step.nullish(),
  pre_tokenizer: step.nullish(),
  post_processor: step.nullish(),
  model: z.object({
    type: z.enum(['BPE', 'WordPiece'], 'only BPE and WordPiece tokenizers are supported').optional(),
    vocab: vocabularySchema,
    merges: mergesSchema.default([]),
    unk_token: z.string().nullish(),
    byte_fallback: z.boolean().default(false),
    ignore_merges: z.boolean().default(false),
  }),
});

const tokenName = z.union([z.string(), addedToken.transform(({ content }) => content)]).nullish();
const namesSchema = z.object({
  bos_token: tokenName,
  eos_token: tokenName,
  unk_token: tokenName,
  sep_token: tokenName,
  pad_token: tokenName,
  cls_token: tokenName,
  mask_token: tokenName,
});

const settingsSchema = namesSchema.extend({
  tokenizer_class: z.string().nullish(),
  add_bos_token: z.boolean().nullish(),
  add_eos_token: z.boolean().nullish(),
  do_lower_case: z.boolean().nullish(),
  add_prefix_space: z.boolean().nullish(),
  added_tokens_decoder: z.record(z.string().regex(/^\d+$/), addedToken).default({}),
  chat_template: z.union([z.string(), z.array(z.object({ name: z.string(), template: z.string() }))]).nullish(),
});

export type TokenizerJson = z.infer<typeof tokenizerSchema>;
export type TokenizerSettings = z.infer<typeof settingsSchema>;
export type AddedToken = z.infer<typeof addedToken>;

export interface TokenizerFiles {
  folder: Folder;
  json: TokenizerJson | undefined;
  settings: TokenizerSettings;
  /** From every file that can list them, by id. */
  added: Map<number, AddedToken>;
}

export async function readTokenizerFiles(folder: Folder): Promise<TokenizerFiles> {
  const read = async <T>(name: string, schema: z.ZodType<T>) => {
    const file = folder.find(name);
    return file && readJson(file, schema);
  };
  const [json, stated, names, legacy] = await Promise.all([
    read('tokenizer.json', tokenizerSchema),
    read('tokenizer_config.json', settingsSchema),
    read('special_tokens_map.json', namesSchema),
    read('added_tokens.json', z.record(z.string(), tokenId)),
  ]);
  const settings = { ...names, ...(stated ?? settingsSchema.parse({})) };
  const added = new Map<number, AddedToken>([
    ...Object.entries(legacy ?? {}).map(([content, id]) => [id, { content, special: false }] as const),
    ...Object.entries(settings.added_tokens_decoder).map(([id, token]) => [Number(id), token] as const),
    ...(json?.added_tokens ?? []).map((token) => [token.id, token] as const),
  ]);
  return { folder, json, settings, added };
}

/** A step as a list of plain steps, with sequences opened. */
export function flatten(root: Step | null | undefined): Step[] {
  if (root?.type !== 'Sequence') return root ? [root] : [];
  const inner = steps.safeParse(root.normalizers ?? root.pretokenizers ?? root.processors);
  return inner.success ? inner.data.flatMap(flatten) : [root];
}
