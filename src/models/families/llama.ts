import { decoderConfig, describeDecoder, ROTARY_BUFFERS } from '../decoder.ts';
import type { Family } from '../family.ts';

export const llama: Family = {
  architecture: 'llama',
  classes: {
    llama: ['LlamaForCausalLM', 'LLaMAForCausalLM', 'LlamaModel'],
    mistral: ['MistralForCausalLM', 'MistralModel'],
  },
  prefix: 'model.',
  ignored: ROTARY_BUFFERS,
  describe: (config) => describeDecoder(config, { context: 2048, interleavedRope: true, biases: 'all' }),
  configOf: decoderConfig,
};
