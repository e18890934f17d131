import { decoderConfig, describeDecoder, readDecoder } from '../decoder.ts';
import type { Family } from '../family.ts';
import { QWEN_DEFAULTS } from './qwen2.ts';

export const qwen3: Family = {
  architecture: 'qwen3',
  classes: { qwen3: ['Qwen3ForCausalLM', 'Qwen3Model'] },
  forward: {},
  describe: (config, shapeOf) =>
    describeDecoder(readDecoder(config, shapeOf, { ...QWEN_DEFAULTS, head_dim: 128 }), { headNorms: true }),
  configOf: decoderConfig,
};
