import { decoderConfig, describeDecoder, readDecoder } from '../decoder.ts';
import { expertsConfig, withGatedSharedExpert } from '../experts.ts';
import type { Family } from '../family.ts';
import { QWEN_DEFAULTS } from './qwen2.ts';

export const qwen2moe: Family = {
  architecture: 'qwen2moe',
  classes: { qwen2_moe: ['Qwen2MoeForCausalLM'] },
  describe(config, shapeOf) {
    config.require('norm_topk_prob', false, false);
    return describeDecoder(readDecoder(config, shapeOf, QWEN_DEFAULTS), {
      biases: 'qkv',
      ...withGatedSharedExpert(config),
    });
  },
  configOf: (facts) => ({
    ...decoderConfig(facts),
    ...expertsConfig(facts),
    shared_expert_intermediate_size: facts.key('expert_shared_feed_forward_length'),
  }),
};
