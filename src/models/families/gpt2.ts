import { z } from 'zod';
import { gguf } from '../../formats/gguf/values.ts';
import { count, layerCount } from '../config.ts';
import { type Family, forEachLayer, type TensorRule } from '../family.ts';

function withBias(name: string, source: string, shape: number[]): TensorRule[] {
  return [
    { name: `${name}.weight`, source: `${source}.weight`, shape, transpose: shape.length === 2 },
    { name: `${name}.bias`, source: `${source}.bias`, shape: shape.slice(-1) },
  ];
}

export const gpt2: Family = {
  architecture: 'gpt2',
  classes: { gpt2: ['GPT2LMHeadModel', 'GPT2Model'] },
  prefix: 'transformer.',
  ignored: /\.attn\.(masked_)?bias$/,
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
      scale_attn_weights: z.boolean().default(true),
      scale_attn_by_inverse_layer_idx: z.boolean().default(false),
    });
    const { activation_function: activation, n_inner: innerWidth = 4 * width } = fields;
    if (!activation.startsWith('gelu')) throw config.unsupported('activation_function', activation, 'GELU');
    if (!fields.scale_attn_weights) throw config.unsupported('scale_attn_weights', false, 'true');
    if (fields.scale_attn_by_inverse_layer_idx)
      throw config.unsupported('scale_attn_by_inverse_layer_idx', true, 'false');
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
      tiedByDefault: true,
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
