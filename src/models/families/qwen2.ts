import { decoderConfig, describeDecoder, readDecoder } from '../decoder.ts';
import type { Family } from '../family.ts';

export const QWEN_DEFAULTS = { max_position_embeddings: 32768, use_sliding_window: false };

export const qwen2: Family = {
  architecture: 'qwen2',
  classes: { qwen2: ['Qwen2ForCausalLM', 'Qwen2Model'] },
  forward: {},
  describe: (config, shapeOf) => describeDecoder(readDecoder(config, shapeOf, QWEN_DEFAULTS), { biases: 'qkv' }),
  configOf: decoderConfig,
};
