import { decoderConfig, describeDecoder, readDecoder, type Variation } from '../decoder.ts';
import type { Family } from '../family.ts';

export const LLAMA: Variation = { pairsRotary: true, biases: 'all', rope: { takes: 'llama3' } };

/** Configs of vision models leave out whatever is the same as in Llama 2 7B. */
const SEVEN_B = { hidden_size: 4096, intermediate_size: 11008, num_hidden_layers: 32, num_attention_heads: 32 };

export const llama: Family = {
  architecture: 'llama',
  classes: {
    llama: ['LlamaForCausalLM', 'LLaMAForCausalLM', 'LlamaModel'],
    mistral: ['MistralForCausalLM', 'MistralModel'],
  },
  forward: { adjacentPairs: true },
  describe: (config, shapeOf) =>
    describeDecoder(
      readDecoder(config, shapeOf, { ...(config.isInner && SEVEN_B), max_position_embeddings: 2048 }),
      LLAMA,
    ),
  configOf: (facts) => (facts.key('expert_count') ? undefined : decoderConfig(facts)),
};
