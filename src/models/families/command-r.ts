import { z } from 'zod';
import { gguf } from '../../formats/gguf/values.ts';
import { type Config, count } from '../config.ts';
import { attention, decoderConfig, describeDecoder, readDecoder, type Variation } from '../decoder.ts';
import type { Family, GgufFacts } from '../family.ts';
import { weight } from '../rules.ts';

/** What both of Cohere's families have: attention beside the MLP after one LayerNorm, and scaled logits. */
export function cohere(config: Config): Variation {
  const fields = config.read({
    logit_scale: z.number().default(0.0625),
    layer_norm_eps: z.number().positive().default(1e-5),
  });
  const keys = {
    logit_scale: gguf.f32(fields.logit_scale),
    'attention.layer_norm_epsilon': gguf.f32(fields.layer_norm_eps),
    'attention.layer_norm_rms_epsilon': undefined,
  };
  return { tied: 'always', norms: {}, keys };
}

export const cohereConfig = (facts: GgufFacts) => ({
  ...decoderConfig(facts),
  logit_scale: facts.key('logit_scale'),
  layer_norm_eps: facts.key('attention.layer_norm_epsilon'),
});

/** llama.cpp loads the norms of queries and keys in models of this depth, and in no others. */
const DEPTH_OF_PLUS = 64;

export const commandR: Family = {
  architecture: 'command-r',
  classes: { cohere: ['CohereForCausalLM'] },
  forward: { adjacentPairs: true },
  describe(config, shapeOf) {
    const decoder = readDecoder(config, shapeOf, { max_position_embeddings: 8192, rope_theta: 5e5 });
    const { heads, keyHeads, headSize, layers } = decoder;
    config.require('use_qk_norm', layers >= DEPTH_OF_PLUS, false);
    const norms = Object.entries({ q: heads, k: keyHeads }).map(([side, rows]) =>
      weight(`attn_${side}_norm`, `self_attn.${side}_norm`, [rows, headSize]),
    );
    const { model_max_length: context } = config.read({ model_max_length: count.default(decoder.context) });
    return describeDecoder(
      { ...decoder, context },
      { ...cohere(config), attention: (layer) => [...attention(layer, {}), ...(layers >= DEPTH_OF_PLUS ? norms : [])] },
    );
  },
  configOf: (facts) => ({ ...cohereConfig(facts), use_qk_norm: facts.has('blk.0.attn_q_norm.weight') }),
};
