import { z } from 'zod';
import { gguf } from '../../formats/gguf/values.ts';
import { count, layerCount } from '../config.ts';
import type { Family } from '../family.ts';
import { bias, forEachLayer, type TensorRule, transposing, weight } from '../rules.ts';

/** Matrices are stored [in, out]. */
function withBias(name: string, source: string, shape: number[]): TensorRule[] {
  return [
    weight(name, source, shape, shape.length === 2 ? transposing(shape) : undefined),
    bias(name, source, shape.at(-1) as number),
  ];
}

export const gpt2: Family = {
  architecture: 'gpt2',
  classes: { gpt2: ['GPT2LMHeadModel', 'GPT2Model'] },
  prefix: 'transformer.',
  forward: { activation: 'gelu' },
  describe(config) {
    const {
      n_embd: width,
      n_positions: context,
      ...fields
    } = config.read({
      n_embd: count.default(768),
      n_positions: count.default(1024),
      n_layer: layerCount.default(12),
      n_head: count.default(12),
      n_inner: count.optional(),
      layer_norm_epsilon: z.number().positive().default(1e-5),
      activation_function: z.string().default('gelu_new'),
    });
    const { activation_function: activation, n_inner: innerWidth = 4 * width } = fields;
    if (!activation.startsWith('gelu')) throw config.unsupported('activation_function', activation, 'GELU');
    config.require('scale_attn_weights', true, true);
    config.require('scale_attn_by_inverse_layer_idx', false, false);
    return {
      keys: {
        block_count: gguf.u32(fields.n_layer),
        context_length: gguf.u32(context),
        embedding_length: gguf.u32(width),
        feed_forward_length: gguf.u32(innerWidth),
        'attention.head_count': gguf.u32(fields.n_head),
        'attention.layer_norm_epsilon': gguf.f32(fields.layer_norm_epsilon),
      },
      width,
      embedding: 'wte.weight',
      tied: true,
      ignored: (name) => /\.attn\.(masked_)?bias$/.test(name),
      tensors: [
        { name: 'position_embd.weight', source: 'wpe.weight', shape: [context, width] },
        ...withBias('output_norm', 'ln_f', [width]),
        ...forEachLayer(fields.n_layer, 'h', [
          ...withBias('attn_norm', 'ln_1', [width]),
          ...withBias('attn_qkv', 'attn.c_attn', [width, 3 * width]),
          ...withBias('attn_output', 'attn.c_proj', [width, width]),
          ...withBias('ffn_norm', 'ln_2', [width]),
          ...withBias('ffn_up', 'mlp.c_fc', [width, innerWidth]),
          ...withBias('ffn_down', 'mlp.c_proj', [innerWidth, width]),
        ]),
      ],
    };
  },
  configOf: ({ key }) => ({
    n_layer: key('block_count'),
    n_positions: key('context_length'),
    n_embd: key('embedding_length'),
    n_inner: key('feed_forward_length'),
    n_head: key('attention.head_count'),
    layer_norm_epsilon: key('attention.layer_norm_epsilon'),
  }),
};
