import { z } from 'zod';
import { gguf } from '../../formats/gguf/values.ts';
import type { Config } from '../config.ts';
import { type Decoder, decoderConfig, describeDecoder, readDecoder, type Variation } from '../decoder.ts';
import type { Family, ForwardTraits, GgufFacts, Keys } from '../family.ts';

export const GEMMA_DEFAULTS = { num_attention_heads: 8, num_key_value_heads: 4, head_dim: 256, sliding_window: 4096 };

export const GEMMA: Variation = {
  activation: 'gelu',
  norms: {
    post_attention_norm: 'post_attention_layernorm',
    ffn_norm: 'pre_feedforward_layernorm',
    post_ffw_norm: 'post_feedforward_layernorm',
  },
};

/** llama.cpp scales attention by the head size; in the 27B model, which it knows by its depth, by width over heads. */
export const queryScalar = (
  depthOf27B: number,
  { layers, width, heads, headSize }: Pick<Decoder, 'layers' | 'width' | 'heads' | 'headSize'>,
) => (layers === depthOf27B ? width / heads : headSize);

export const gemmaForward = (depthOf27B: number, windowPeriod: number): ForwardTraits => ({
  activation: 'gelu',
  scalesEmbedding: true,
  windowPeriod,
  queryScalar: (sizes) => queryScalar(depthOf27B, sizes),
});

export function softCap(config: Config, field: string): Keys {
  const cap = config.read({ [field]: z.number().positive().optional() })[field];
  return { [field]: cap === undefined ? undefined : gguf.f32(cap) };
}

export function gemmaConfig(facts: GgufFacts, depthOf27B: number) {
  const fields = decoderConfig(facts);
  const [layers, width, heads, headSize] = [
    fields.num_hidden_layers,
    fields.hidden_size,
    fields.num_attention_heads,
    fields.head_dim,
  ] as [number, number, number, number];
  return {
    ...fields,
    query_pre_attn_scalar: queryScalar(depthOf27B, { layers, width, heads, headSize }),
    final_logit_softcapping: facts.key('final_logit_softcapping'),
  };
}

export const gemma2: Family = {
  architecture: 'gemma2',
  classes: { gemma2: ['Gemma2ForCausalLM'] },
  forward: gemmaForward(46, 2),
  describe(stated, shapeOf) {
    const caps = { attn_logit_softcapping: 50, final_logit_softcapping: 30 };
    const decoder = readDecoder(stated, shapeOf, { ...GEMMA_DEFAULTS, ...caps, max_position_embeddings: 8192 });
    const { config } = decoder;
    config.require('query_pre_attn_scalar', queryScalar(46, decoder), 256);
    const keys = { ...softCap(config, 'attn_logit_softcapping'), ...softCap(config, 'final_logit_softcapping') };
    return describeDecoder(decoder, { ...GEMMA, tied: 'always', offsetNorms: true, windowPeriod: 2, keys });
  },
  configOf: (facts) => ({ ...gemmaConfig(facts, 46), attn_logit_softcapping: facts.key('attn_logit_softcapping') }),
};
