import { gguf } from '../../formats/gguf/values.ts';
import { count } from '../config.ts';
import { PLUS_ONE, weight } from '../rules.ts';
import type { Projector } from './projector.ts';
import { towerKeys } from './projector.ts';
import { describeVit } from './vit.ts';

export const gemma3: Projector = {
  modelTypes: ['gemma3'],
  describe(config, textWidth) {
    const { tower, side, keys, tensors, lastNorm } = describeVit(config);
    const { mm_tokens_per_image: tokens } = config.read({ mm_tokens_per_image: count.default(256) });
    return {
      keys: {
        ...towerKeys('gemma3', tower),
        ...keys,
        'vision.projector.scale_factor': gguf.u32(Math.floor(side / Math.sqrt(tokens))),
      },
      tensors: [
        ...tensors(),
        ...lastNorm,
        weight('mm.soft_emb_norm', 'multi_modal_projector.mm_soft_emb_norm', [tower.width], PLUS_ONE),
        {
          name: 'mm.input_projection.weight',
          source: 'multi_modal_projector.mm_input_projection_weight',
          shape: [tower.width, textWidth],
        },
      ],
      ignored: /^head\./,
    };
  },
};
