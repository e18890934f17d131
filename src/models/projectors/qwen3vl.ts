import { z } from 'zod';
import { gguf } from '../../formats/gguf/values.ts';
import { range } from '../../runtime/sizes.ts';
import { count } from '../config.ts';
import { bias, biased, forEachLayer, weight } from '../rules.ts';
import type { Projector } from './projector.ts';
import { towerKeys } from './projector.ts';
import { patchFrames, readQwenTower } from './qwen25vl.ts';

export const qwen3vl: Projector = {
  modelTypes: ['qwen3_vl', 'qwen3_vl_moe', 'qwen3_5', 'qwen3_5_moe'],
  describe(config, textWidth) {
    const vision = config
      .inner('vision_config')
      .withDefaults({ depth: 27, hidden_size: 1152, intermediate_size: 4304, num_heads: 16, patch_size: 16 });
    const { num_position_embeddings: positions, deepstack_visual_indexes: taps } = vision.read({
      num_position_embeddings: count.default(2304),
      deepstack_visual_indexes: z.array(z.int()).default([]),
    });
    const tower = readQwenTower(vision, (patchSize) => Math.floor(Math.sqrt(positions)) * patchSize);
    const { width, innerWidth, layers } = tower;
    const layer = [
      ...biased('ln1', 'norm1', [width]),
      ...biased('ln2', 'norm2', [width]),
      ...biased('attn_qkv', 'attn.qkv', [3 * width, width]),
      ...biased('attn_out', 'attn.proj', [width, width]),
      ...biased('ffn_up', 'mlp.linear_fc1', [innerWidth, width]),
      ...biased('ffn_down', 'mlp.linear_fc2', [width, innerWidth]),
    ];
    const merger = (source: string, [norm = '', first = '', second = '']: string[], normWidth: number) => [
      ...biased(norm, `${source}.norm`, [normWidth]),
      ...biased(first, `${source}.linear_fc1`, [4 * width, 4 * width]),
      ...biased(second, `${source}.linear_fc2`, [textWidth, 4 * width]),
    ];
    return {
      keys: {
        ...towerKeys('qwen3vl_merger', tower),
        use_gelu: gguf.bool(true),
        'vision.spatial_merge_size': gguf.u32(2),
        'vision.is_deepstack_layers': gguf.bools(range(layers).map((index) => taps.includes(index))),
      },
      tensors: [
        ...patchFrames(tower),
        bias('v.patch_embd', 'patch_embed.proj', width),
        weight('v.position_embd', 'pos_embed', [positions, width]),
        ...forEachLayer(layers, 'blocks', layer, 'v.blk'),
        ...merger('merger', ['v.post_ln', 'mm.0', 'mm.2'], width),
        // A deepstack merger goes by the layer that it taps.
        ...taps.flatMap((tap, at) =>
          merger(
            `deepstack_merger_list.${at}`,
            ['norm', 'fc1', 'fc2'].map((name) => `v.deepstack.${tap}.${name}`),
            4 * width,
          ),
        ),
      ],
    };
  },
};
