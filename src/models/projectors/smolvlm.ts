import { gguf } from '../../formats/gguf/values.ts';
import { count } from '../config.ts';
import { weight } from '../rules.ts';
import type { Projector } from './projector.ts';
import { towerKeys } from './projector.ts';
import { describeVit } from './vit.ts';

export const smolvlm: Projector = {
  modelTypes: ['idefics3', 'smolvlm'],
  takesAnyText: true,
  describe(config, textWidth, preprocessor) {
    const { tower, keys, tensors, lastNorm } = describeVit(config, {
      hidden_size: 1152,
      num_attention_heads: 16,
      patch_size: 32,
    });
    const { scale_factor: factor } = config.read({ scale_factor: count.default(2) });
    const { longest_edge: edge } = preprocessor.inner('size').read({ longest_edge: count.default(tower.imageSize) });
    return {
      keys: {
        ...towerKeys('idefics3', tower),
        ...keys,
        'vision.projector.scale_factor': gguf.u32(factor),
        'vision.preproc_image_size': gguf.u32(edge),
      },
      tensors: [
        ...tensors(),
        ...lastNorm,
        weight('mm.model.fc', 'connector.modality_projection.proj', [textWidth, tower.width * factor ** 2]),
      ],
    };
  },
};
