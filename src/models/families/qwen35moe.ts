import { readExperts, withGatedSharedExpert } from '../experts.ts';
import type { Family } from '../family.ts';
import { describeQwen35 } from './qwen35.ts';

export const qwen35moe: Family = {
  architecture: 'qwen35moe',
  classes: { qwen3_5_moe_text: ['Qwen3_5MoeForCausalLM'], qwen3_5_moe: ['Qwen3_5MoeForConditionalGeneration'] },
  // No layer is dense, so the config need not give a dense width.
  describe: (config, shapeOf) =>
    describeQwen35(
      config.withDefaults({ intermediate_size: readExperts(config).innerWidth }),
      shapeOf,
      withGatedSharedExpert(config),
    ),
};
