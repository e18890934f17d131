// Mixtures of experts. GGUF stacks each role's matrices as [experts, out, in].
import { z } from 'zod';
import { sliced, transposed, type View } from '../checkpoint/view.ts';
import { gguf } from '../formats/gguf/values.ts';
import { range } from '../runtime/sizes.ts';
import { type Config, count } from './config.ts';
import { gatedMlp, type Layer } from './decoder.ts';
import type { GgufFacts, Keys } from './family.ts';
import { eachMatrix, optional, type TensorRule, weight } from './rules.ts';

/** llama.cpp's own limit. */
const expertCount = count.max(512).optional();

/** Families, and releases of transformers, differ in what they call these. */
export function readExperts(config: Config) {
  const stated = config.read({
    num_experts: expertCount,
    num_local_experts: expertCount,
    n_routed_experts: expertCount,
    top_k_experts: expertCount,
    moe_intermediate_size: count.optional(),
  });
  const fields = config
    .withDefaults({
      num_experts: stated.num_local_experts ?? stated.n_routed_experts,
      num_experts_per_tok: stated.top_k_experts,
      intermediate_size: stated.moe_intermediate_size,
    })
    .read({ num_experts: count, num_experts_per_tok: count, intermediate_size: count });
  const innerWidth = stated.moe_intermediate_size ?? fields.intermediate_size;
  const keys: Keys = {
    expert_count: gguf.u32(fields.num_experts),
    expert_used_count: gguf.u32(fields.num_experts_per_tok),
    expert_feed_forward_length: gguf.u32(innerWidth),
  };
  return { count: fields.num_experts, innerWidth, keys };
}

export type Experts = ReturnType<typeof readExperts>;

export const expertsConfig = ({ key }: GgufFacts) => ({
  num_experts: key('expert_count'),
  num_experts_per_tok: key('expert_used_count'),
  moe_intermediate_size: key('expert_feed_forward_length'),
});

/** All experts in two tensors, with the gate's rows first. Some checkpoints have every matrix transposed. */
function packed({ width, shapeOf }: Layer, { count, innerWidth }: Experts, path: string): TensorRule[] {
  const [both, down] = [
    [count, 2 * innerWidth, width],
    [count, width, innerWidth],
  ] as [number[], number[]];
  const isTurned = String([shapeOf(`${path}.gate_up_proj`), shapeOf(`${path}.down_proj`)]) !== String([both, down]);
  const stored = ([experts = 0, rows = 0, columns = 0]: number[]) =>
    isTurned ? [experts, columns, rows] : [experts, rows, columns];
  const upright = (matrix: View) => (isTurned ? transposed(matrix) : matrix);
  const half = (index: number) =>
    eachMatrix([count, innerWidth, width], (matrix) => sliced(upright(matrix), index * innerWidth, innerWidth));
  return [
    { name: 'ffn_gate_exps.weight', source: `${path}.gate_up_proj`, shape: stored(both), change: half(0) },
    { name: 'ffn_up_exps.weight', source: `${path}.gate_up_proj`, shape: stored(both), change: half(1) },
    {
      name: 'ffn_down_exps.weight',
      source: `${path}.down_proj`,
      shape: stored(down),
      change: eachMatrix(down, upright),
    },
  ];
}

/** The router and its experts. `names` are those of one expert's gate, up and down matrices. */
export function routedExperts(
  layer: Layer,
  experts: Experts,
  path = 'mlp',
  names = ['gate_proj', 'up_proj', 'down_proj'],
): TensorRule[] {
  const router = weight('ffn_gate_inp', `${path}.gate`, [experts.count, layer.width]);
  if (layer.shapeOf(`${path}.experts.gate_up_proj`)) return [router, ...packed(layer, experts, `${path}.experts`)];
  const singly = gatedMlp(layer.width, experts.innerWidth, '', '_exps').map((rule, role) => ({
    ...rule,
    source: range(experts.count).map((expert) => `${path}.experts.${expert}.${names[role]}.weight`),
  }));
  return [router, ...singly];
}

/** Qwen's experts, beside a shared one that has a gate of its own. */
export function withGatedSharedExpert(config: Config) {
  const experts = readExperts(config);
  const { shared_expert_intermediate_size: sharedWidth } = config.read({ shared_expert_intermediate_size: count });
  return {
    keys: { ...experts.keys, expert_shared_feed_forward_length: gguf.u32(sharedWidth) },
    feedForward: (layer: Layer) => [
      ...routedExperts(layer, experts),
      ...gatedMlp(layer.width, sharedWidth, 'mlp.shared_expert', '_shexp'),
      weight('ffn_gate_inp_shexp', 'mlp.shared_expert_gate', [1, layer.width]),
    ],
  };
}

/** DeepSeek's experts: dense layers first, shared experts, and a router that may choose by groups. */
export function withGroupedExperts(config: Config) {
  const experts = readExperts(config);
  const fields = config.read({
    first_k_dense_replace: z.int().min(0),
    n_shared_experts: count,
    n_group: count.optional(),
    topk_group: count.optional(),
    topk_method: z.string().optional(),
    routed_scaling_factor: z.number().positive(),
    norm_topk_prob: z.boolean(),
    scoring_func: z.enum(['softmax', 'sigmoid']),
  });
  const byGroups = (value: number | undefined) =>
    value && fields.topk_method !== 'greedy' ? gguf.u32(value) : undefined;
  const choiceBias = { name: 'exp_probs_b.bias', source: 'mlp.gate.e_score_correction_bias', shape: [experts.count] };
  return {
    keys: {
      ...experts.keys,
      leading_dense_block_count: gguf.u32(fields.first_k_dense_replace),
      expert_shared_count: gguf.u32(fields.n_shared_experts),
      expert_group_count: byGroups(fields.n_group),
      expert_group_used_count: byGroups(fields.topk_group),
      expert_weights_scale: gguf.f32(fields.routed_scaling_factor),
      expert_weights_norm: gguf.bool(fields.norm_topk_prob),
      expert_gating_func: gguf.u32(fields.scoring_func === 'softmax' ? 1 : 2),
    },
    feedForward: (layer: Layer) =>
      layer.index < fields.first_k_dense_replace
        ? gatedMlp(layer.width, layer.innerWidth)
        : [
            ...routedExperts(layer, experts),
            ...gatedMlp(layer.width, fields.n_shared_experts * experts.innerWidth, 'mlp.shared_experts', '_shexp'),
            optional(choiceBias),
          ],
  };
}
