import { decoderConfig, describeDecoder, readDecoder } from '../decoder.ts';
import { readExperts, routedExperts } from '../experts.ts';
import type { Family } from '../family.ts';
import { LLAMA } from './llama.ts';

export const mixtral: Family = {
  architecture: 'llama',
  classes: { mixtral: ['MixtralForCausalLM'] },
  describe(config, shapeOf) {
    const decoder = readDecoder(config, shapeOf, {
      max_position_embeddings: 131072,
      rms_norm_eps: 1e-5,
      rope_theta: 1e6,
    });
    const experts = readExperts(config);
    const path = shapeOf('layers.0.mlp.gate.weight') ? 'mlp' : 'block_sparse_moe';
    return describeDecoder(decoder, {
      ...LLAMA,
      keys: experts.keys,
      feedForward: (layer) => routedExperts(layer, experts, path, ['w1', 'w3', 'w2']),
    });
  },
  configOf: (facts) => ({
    ...decoderConfig(facts),
    num_local_experts: facts.key('expert_count'),
    num_experts_per_tok: facts.key('expert_used_count'),
  }),
};
