import { describeDecoder, readDecoder } from '../decoder.ts';
import type { Family } from '../family.ts';
import { GEMMA, GEMMA_DEFAULTS, gemmaConfig, gemmaForward, queryScalar, softCap } from './gemma2.ts';

export const gemma3: Family = {
  architecture: 'gemma3',
  classes: { gemma3_text: ['Gemma3ForCausalLM', 'Gemma3TextModel'], gemma3: ['Gemma3ForConditionalGeneration'] },
  forward: { ...gemmaForward(62, 6), localRope: 'own' },
  describe(stated, shapeOf) {
    const decoder = readDecoder(stated, shapeOf, {
      ...GEMMA_DEFAULTS,
      max_position_embeddings: 131072,
      rope_theta: 1e6,
    });
    const { config } = decoder;
    config.require('query_pre_attn_scalar', queryScalar(62, decoder), 256);
    config.require('use_bidirectional_attention', false, false);
    const keys = softCap(config, 'final_logit_softcapping');
    return describeDecoder(decoder, {
      ...GEMMA,
      tied: true,
      offsetNorms: true,
      headNorms: true,
      windowPeriod: 6,
      rope: { hasLocal: true },
      keys,
    });
  },
  configOf(facts) {
    const { rope_parameters: full, ...fields } = { rope_parameters: {}, ...gemmaConfig(facts, 62) };
    const local = { rope_type: 'default', rope_theta: facts.key('rope.freq_base_swa') ?? 10000 };
    return { ...fields, rope_parameters: { full_attention: full, sliding_attention: local } };
  },
};
