import { picked, reshaped, transposed } from '../../checkpoint/view.ts';
import { attention, describeDecoder, type Layer, readDecoder } from '../decoder.ts';
import { type Experts, readExperts } from '../experts.ts';
import type { Family } from '../family.ts';
import { biased, eachMatrix, type TensorRule } from '../rules.ts';

/** Each expert is stored [in, out], with its gate in the even outputs and its up matrix in the odd ones. */
function expertRules({ width }: Layer, { count: experts, innerWidth }: Experts): TensorRule[] {
  const halves = ['gate', 'up'].flatMap((role, parity): TensorRule[] => [
    {
      name: `ffn_${role}_exps.weight`,
      source: 'mlp.experts.gate_up_proj',
      shape: [experts, width, 2 * innerWidth],
      change: eachMatrix([experts, innerWidth, width], (matrix) => picked(transposed(matrix), 2, [parity])),
    },
    {
      name: `ffn_${role}_exps.bias`,
      source: 'mlp.experts.gate_up_proj_bias',
      shape: [experts, 2 * innerWidth],
      change: { shape: [experts, innerWidth], apply: (view) => picked(reshaped(view, 1), 2, [parity]) },
    },
  ]);
  return [
    ...biased('ffn_gate_inp', 'mlp.router', [experts, width]),
    ...halves,
    {
      name: 'ffn_down_exps.weight',
      source: 'mlp.experts.down_proj',
      shape: [experts, innerWidth, width],
      change: eachMatrix([experts, width, innerWidth], transposed),
    },
    { name: 'ffn_down_exps.bias', source: 'mlp.experts.down_proj_bias', shape: [experts, width] },
  ];
}

export const gptOss: Family = {
  architecture: 'gpt-oss',
  classes: { gpt_oss: ['GptOssForCausalLM'] },
  describe(config, shapeOf) {
    const defaults = {
      max_position_embeddings: 131072,
      head_dim: 64,
      sliding_window: 128,
      rms_norm_eps: 1e-5,
      rope_theta: 15e4,
    };
    config.require('swiglu_limit', 7, 7);
    const experts = readExperts(config);
    return describeDecoder(readDecoder(config, shapeOf, defaults), {
      windowPeriod: 2,
      norms: { post_attention_norm: 'post_attention_layernorm' },
      attention: (layer) => [
        ...attention(layer, { biases: 'all' }),
        { name: 'attn_sinks.weight', source: 'self_attn.sinks', shape: [layer.heads] },
      ],
      feedForward: (layer) => expertRules(layer, experts),
      keys: experts.keys,
    });
  },
};
