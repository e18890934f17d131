import { derived } from '../../checkpoint/view.ts';
import { gguf } from '../../formats/gguf/values.ts';
import { range } from '../../runtime/sizes.ts';
import { type Config, count } from '../config.ts';
import {
  attention,
  type Decoder,
  describeDecoder,
  type Layer,
  readDecoder,
  type Variation,
  withMissingNextToken,
} from '../decoder.ts';
import type { Family, ShapeOf } from '../family.ts';
import { type Change, reordering, type TensorRule, under, weight } from '../rules.ts';
import { fullLayers, requirePeriod } from '../windows.ts';

const size = count.max(1024);

/** Gated delta-net attention. Its value heads are grouped by key head, and llama.cpp wants them dealt out in turn. */
function deltaNet({ config, width }: Decoder) {
  const fields = config.read({
    linear_conv_kernel_dim: size.default(4),
    linear_key_head_dim: size.default(128),
    linear_value_head_dim: size.default(128),
    linear_num_key_heads: size.default(16),
    linear_num_value_heads: size.default(32),
  });
  const {
    linear_conv_kernel_dim: kernel,
    linear_num_key_heads: keyHeads,
    linear_num_value_heads: heads,
    linear_value_head_dim: headSize,
  } = fields;
  if (heads % keyHeads !== 0) throw config.unsupported('linear_num_value_heads', heads, `a multiple of ${keyHeads}`);
  config.require('linear_key_head_dim', headSize, 128);
  const order = range(heads).map((head) => (head % keyHeads) * (heads / keyHeads) + Math.floor(head / keyHeads));
  const afterKeys = [...range(2 * keyHeads), ...order.map((head) => head + 2 * keyHeads)];
  const [inner, channels] = [heads * headSize, afterKeys.length * headSize];
  /** Row by row, so that a tile need not read whole heads. */
  const rowsOf = (places: number[]) => places.flatMap((head) => range(headSize).map((row) => head * headSize + row));
  const decay: Change = { apply: (view) => derived('negatedExp', reordering(order, 1).apply(view), {}) };
  const tensors = [
    weight('attn_qkv', 'linear_attn.in_proj_qkv', [channels, width], reordering(rowsOf(afterKeys), width)),
    weight('attn_gate', 'linear_attn.in_proj_z', [inner, width], reordering(rowsOf(order), width)),
    weight('ssm_alpha', 'linear_attn.in_proj_a', [heads, width], reordering(order, width)),
    weight('ssm_beta', 'linear_attn.in_proj_b', [heads, width], reordering(order, width)),
    weight('ssm_conv1d', 'linear_attn.conv1d', [channels, 1, kernel], {
      ...reordering(afterKeys, headSize * kernel),
      shape: [channels, kernel],
    }),
    weight('ssm_norm', 'linear_attn.norm', [headSize]),
    weight('ssm_out', 'linear_attn.out_proj', [width, inner], reordering(order, headSize)),
    { name: 'ssm_a', source: 'linear_attn.A_log', shape: [heads], change: decay },
    { name: 'ssm_dt.bias', source: 'linear_attn.dt_bias', shape: [heads], change: reordering(order, 1) },
  ];
  const keys = {
    'ssm.conv_kernel': gguf.u32(kernel),
    'ssm.state_size': gguf.u32(headSize),
    'ssm.group_count': gguf.u32(keyHeads),
    'ssm.time_step_rank': gguf.u32(heads),
    'ssm.inner_size': gguf.u32(inner),
  };
  return { tensors, keys };
}

/** Each head's query is followed by a gate of the same size. */
function gatedAttention(layer: Layer): TensorRule[] {
  const query = weight('attn_q', 'self_attn.q_proj', [2 * layer.heads * layer.headSize, layer.width]);
  return attention(layer, { headNorms: true }).map((rule) => (rule.name === query.name ? query : rule));
}

export function describeQwen35(config: Config, shapeOf: ShapeOf, variation: Variation) {
  const decoder = readDecoder(config, shapeOf, {
    max_position_embeddings: 32768,
    head_dim: 256,
    partial_rotary_factor: 0.25,
  });
  const { width, layers } = decoder;
  const { full_attention_interval: usual } = config.read({ full_attention_interval: count.default(4) });
  const period = fullLayers(decoder, usual).indexOf(true) + 1 || layers + 1;
  requirePeriod(decoder, period);
  const linear = deltaNet(decoder);
  const nextTokenRules = under(`blk.${layers}.nextn`, 'mtp', [
    weight('eh_proj', 'fc', [width, 2 * width]),
    weight('enorm', 'pre_fc_norm_embedding', [width]),
    weight('hnorm', 'pre_fc_norm_hidden', [width]),
    weight('shared_head_norm', 'norm', [width]),
  ]);
  const description = describeDecoder(decoder, {
    ...variation,
    offsetNorms: true,
    norms: { post_attention_norm: 'post_attention_layernorm' },
    rope: { isPartial: true, sections: [11, 11, 10] },
    attention: (layer) =>
      (layer.index + 1) % period === 0 || layer.index === layers ? gatedAttention(layer) : linear.tensors,
    nextToken: shapeOf('mtp.fc.weight') && { source: 'mtp.layers.0', tensors: nextTokenRules },
    keys: { ...variation.keys, ...linear.keys, full_attention_interval: gguf.u32(period) },
  });
  return withMissingNextToken(description, config, 'mtp_num_hidden_layers');
}

export const qwen35: Family = {
  architecture: 'qwen35',
  classes: { qwen3_5_text: ['Qwen3_5ForCausalLM'], qwen3_5: ['Qwen3_5ForConditionalGeneration'] },
  describe: (config, shapeOf) => describeQwen35(config, shapeOf, {}),
};
