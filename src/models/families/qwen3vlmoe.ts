import type { Family } from '../family.ts';
import { qwen3Experts } from './qwen3moe.ts';
import { describeQwen3Vl } from './qwen3vl.ts';

export const qwen3vlmoe: Family = {
  architecture: 'qwen3vlmoe',
  classes: { qwen3_vl_moe: ['Qwen3VLMoeForConditionalGeneration'] },
  forward: {},
  describe: (config, shapeOf) => describeQwen3Vl(config, shapeOf, qwen3Experts(config, true)),
};
