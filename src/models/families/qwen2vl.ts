import { describeDecoder, readDecoder } from '../decoder.ts';
import type { Family } from '../family.ts';
import { QWEN_DEFAULTS } from './qwen2.ts';

export const qwen2vl: Family = {
  architecture: 'qwen2vl',
  classes: { qwen2_5_vl: ['Qwen2_5_VLForConditionalGeneration'], qwen2_vl: ['Qwen2VLForConditionalGeneration'] },
  forward: {},
  describe: (config, shapeOf) =>
    describeDecoder(readDecoder(config, shapeOf, { ...QWEN_DEFAULTS, rms_norm_eps: 1e-5, rope_theta: 1e6 }), {
      biases: 'qkv',
      rope: { sections: [16, 24, 24] },
    }),
};
