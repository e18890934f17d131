import { decoderConfig, describeDecoder } from '../decoder.ts';
import type { Family } from '../family.ts';

export const qwen3: Family = {
  architecture: 'qwen3',
  classes: { qwen3: ['Qwen3ForCausalLM', 'Qwen3Model'] },
  prefix: 'model.',
  describe: (config) => describeDecoder(config, { context: 32768, headSize: 128, headNorms: true }),
  configOf: decoderConfig,
};
