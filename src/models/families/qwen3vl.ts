import { z } from 'zod';
import { gguf } from '../../formats/gguf/values.ts';
import type { Config } from '../config.ts';
import { describeDecoder, readDecoder, type Variation } from '../decoder.ts';
import type { Family, ShapeOf } from '../family.ts';

/** The text side of Qwen3-VL, whose first layers also take features from within the tower. */
export function describeQwen3Vl(config: Config, shapeOf: ShapeOf, variation: Variation) {
  const { deepstack_visual_indexes: taps } = config
    .inner('vision_config')
    .read({ deepstack_visual_indexes: z.array(z.int()).default([8, 16, 24]) });
  return describeDecoder(readDecoder(config, shapeOf, { max_position_embeddings: 128000, rope_theta: 5e5 }), {
    ...variation,
    rope: { sections: [24, 20, 20] },
    keys: { ...variation.keys, n_deepstack_layers: gguf.u32(taps.length) },
  });
}

export const qwen3vl: Family = {
  architecture: 'qwen3vl',
  classes: { qwen3_vl: ['Qwen3VLForConditionalGeneration'] },
  forward: {},
  describe: (config, shapeOf) => describeQwen3Vl(config.withDefaults({ head_dim: 128 }), shapeOf, { headNorms: true }),
};
