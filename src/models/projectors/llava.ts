import { z } from 'zod';
import { gguf } from '../../formats/gguf/values.ts';
import { range } from '../../runtime/sizes.ts';
import { biased } from '../rules.ts';
import type { Projector } from './projector.ts';
import { towerKeys } from './projector.ts';
import { describeVit } from './vit.ts';

export const llava: Projector = {
  modelTypes: ['llava'],
  takesAnyText: true,
  describe(config, textWidth) {
    const vit = describeVit(config, { model_type: 'clip_vision_model' });
    const { width, layers } = vit.tower;
    const strategy = { clip_vision_model: 'default', siglip_vision_model: 'full' }[vit.modelType];
    if (!strategy) throw config.unsupported('vision_config.model_type', vit.modelType, 'a CLIP or SigLIP tower');
    config.require('vision_feature_select_strategy', strategy, 'default');
    config.require('projector_hidden_act', 'gelu', 'gelu');
    const { vision_feature_layer: stated } = config.read({
      vision_feature_layer: z.int().min(-layers).max(layers).default(-2),
    });
    // The features are the tower's state after this many layers, so the rest of it is never run.
    const used = stated < 0 ? layers + 1 + stated : stated;
    return {
      keys: {
        ...towerKeys('mlp', { ...vit.tower, layers: used }),
        ...vit.keys,
        has_llava_projector: gguf.bool(true),
        'vision.feature_layer': gguf.i32s([used]),
      },
      tensors: [
        ...vit.tensors(used),
        ...biased('mm.0', 'multi_modal_projector.linear_1', [textWidth, width]),
        ...biased('mm.2', 'multi_modal_projector.linear_2', [textWidth, textWidth]),
      ],
      ignored: new RegExp(`^(head|post_layernorm|encoder\\.layers\\.(${range(layers).slice(used).join('|')}))\\.`),
    };
  },
};
