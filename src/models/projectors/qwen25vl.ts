import { z } from 'zod';
import { picked, reshaped } from '../../checkpoint/view.ts';
import { gguf } from '../../formats/gguf/values.ts';
import { range } from '../../runtime/sizes.ts';
import { type Config, count, layerCount } from '../config.ts';
import { gatedMlp } from '../decoder.ts';
import { bias, biased, forEachLayer, part, type TensorRule, weight } from '../rules.ts';
import type { Projector, Tower } from './projector.ts';
import { towerKeys } from './projector.ts';

/** The kernel spans two frames, and llama.cpp takes a 2-D kernel for each. */
export function patchFrames({ width, patchSize }: Tower): TensorRule[] {
  return [0, 1].map((frame) => ({
    name: frame === 0 ? 'v.patch_embd.weight' : 'v.patch_embd.weight.1',
    source: 'patch_embed.proj.weight',
    shape: [width, 3, 2, patchSize, patchSize],
    change: {
      shape: [width, 3, patchSize, patchSize],
      apply: (view) => picked(reshaped(view, patchSize ** 2), 2, [frame]),
    },
  }));
}

export function readQwenTower(vision: Config, imageSize: (patchSize: number) => number): Tower {
  vision.require('spatial_merge_size', 2, 2);
  const fields = vision.read({
    hidden_size: count,
    intermediate_size: count,
    depth: layerCount,
    num_heads: count,
    patch_size: count,
  });
  const {
    hidden_size: width,
    intermediate_size: innerWidth,
    depth: layers,
    num_heads: heads,
    patch_size: patchSize,
  } = fields;
  return { width, innerWidth, layers, heads, patchSize, imageSize: imageSize(patchSize), epsilon: 1e-6 };
}

export const qwen25vl: Projector = {
  modelTypes: ['qwen2_5_vl'],
  describe(config, textWidth) {
    const vision = config
      .inner('vision_config')
      .withDefaults({ depth: 32, num_heads: 16, patch_size: 14, intermediate_size: 3420 });
    // The tower takes any size of image; this is only the one that llama.cpp warms up with.
    const tower = readQwenTower(vision, () => 560);
    const { width, innerWidth, layers } = tower;
    const fields = vision.read({
      fullatt_block_indexes: z.array(z.int()).default([7, 15, 23, 31]),
      window_size: count.default(112),
    });
    const period = (fields.fullatt_block_indexes[0] ?? layers) + 1;
    if (String(fields.fullatt_block_indexes) !== String(range(layers).filter((layer) => (layer + 1) % period === 0)))
      throw vision.unsupported('fullatt_block_indexes', fields.fullatt_block_indexes, 'evenly spaced layers');
    const layer = [
      weight('ln1', 'norm1', [width]),
      weight('ln2', 'norm2', [width]),
      ...['q', 'k', 'v'].flatMap((side, at) => [
        weight(`attn_${side}`, 'attn.qkv', [3 * width, width], part(at, [width, width])),
        bias(`attn_${side}`, 'attn.qkv', 3 * width, part(at, [width])),
      ]),
      ...biased('attn_out', 'attn.proj', [width, width]),
      ...gatedMlp(width, innerWidth, 'mlp', '', true),
    ];
    return {
      keys: {
        ...towerKeys('qwen2.5vl_merger', tower),
        use_silu: gguf.bool(true),
        'vision.n_wa_pattern': gguf.u32(period),
        'vision.window_size': gguf.u32(fields.window_size),
      },
      tensors: [
        ...patchFrames(tower),
        ...forEachLayer(layers, 'blocks', layer, 'v.blk'),
        weight('v.post_ln', 'merger.ln_q', [width]),
        ...biased('mm.0', 'merger.mlp.0', [4 * width, 4 * width]),
        ...biased('mm.2', 'merger.mlp.2', [textWidth, 4 * width]),
      ],
    };
  },
};
