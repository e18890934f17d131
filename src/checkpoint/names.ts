// What a tensor's name says, in transformers' and in llama.cpp's spelling.
import { usageError } from '../runtime/errors.ts';

/** The ends of the names under which the quantized formats store one weight. */
const WEIGHT_PART =
  /\.(weight([._].*)?|qweight|qzeros|g_idx|SCB|scales?|scale_2|(scale_)?zero_point(_scale|_2)?|svd_(up|down))$|(?<=_proj)_(blocks|scales|scale_inv)$/;

/** The same for a weight and for every scale and table that it needs. */
export const ownerOf = (name: string) => name.replace(WEIGHT_PART, '');

const ROLES = {
  vision: /^(v|mm)\.|(^|\.)(vision_tower|vision_model|visual|multi_modal_projector|connector|embed_vision)\./,
  norm: /norm|(^|\.)ln_?\w*\./i,
  embedding: /embd|embed|(^|\.)(wte|wpe|shared|token_types)\./,
  head: /^output\.|(^|\.)(lm_head|classifier)\./,
  experts: /_exps\.|\.experts\./,
  attention: /attn|attention|ssm_/i,
  'feed-forward': /ffn|mlp|feed_forward|\.ff\.|intermediate|output\.dense|DenseRelu|moe/,
};

export type Role = keyof typeof ROLES | 'other';
const ROLE_LIST = Object.entries(ROLES) as [Role, RegExp][];

export const roleOf = (name: string): Role => ROLE_LIST.find(([, pattern]) => pattern.test(name))?.[0] ?? 'other';

/** A matrix with a row for each token. */
export const isTokenTable = (name: string) =>
  /^((per_layer_)?token_embd|output)\.weight$|(^|\.)(embed_tokens|wte|word_embeddings|token_embedding|embed_in|shared|lm_head)\.weight$/.test(
    name,
  );

/** Whether a name matches any of some globs: `*` for any text, dots included, `?`, `[0-3]` and `{a,b}`. */
export function globMatcher(globs: string | readonly string[]): (name: string) => boolean {
  const token = (text: string) => {
    if (text.length > 1)
      return text[0] === '[' ? text.replace('[!', '[^') : `(?:${text.slice(1, -1).split(',').map(sourceOf).join('|')})`;
    return text === '*' ? '.*' : text === '?' ? '.' : RegExp.escape(text);
  };
  const sourceOf = (glob: string): string => glob.replace(/\*+/g, '*').replace(/\[[^\]\\]+\]|\{[^{}]*\}|./gs, token);
  try {
    const pattern = new RegExp(`^(?:${[globs].flat().map(sourceOf).join('|')})$`, 's');
    return (name) => pattern.test(name);
  } catch {
    throw usageError(`--match: ${[globs].flat().join(', ')} is not a glob.`);
  }
}

/** The tensors whose names match, with the scales that belong to them. Finding none is an error. */
export function matching<Tensor extends { name: string }>(
  tensors: Tensor[],
  globs: string | readonly string[],
  label: string,
): Tensor[] {
  const matches = globMatcher(globs);
  const owners = new Set(tensors.filter(({ name }) => matches(name)).map(({ name }) => ownerOf(name)));
  if (owners.size === 0)
    throw usageError(
      `No tensor of ${label} matches ${[globs].flat().join(', ')}. "bitpress inspect" lists their names.`,
    );
  return tensors.filter(({ name }) => owners.has(ownerOf(name)));
}
