import { decoderConfig, describeDecoder, ROTARY_BUFFERS } from '../decoder.ts';
import type { Family } from '../family.ts';

export const qwen2: Family = {
  architecture: 'qwen2',
  classes: { qwen2: ['Qwen2ForCausalLM', 'Qwen2Model'] },
  prefix: 'model.',
  ignored: ROTARY_BUFFERS,
  describe: (config) => describeDecoder(config, { context: 32768, biases: 'qkv' }),
  configOf: decoderConfig,
};
