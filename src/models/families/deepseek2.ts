import { z } from 'zod';
import { sliced, transposed } from '../../checkpoint/view.ts';
import { gguf } from '../../formats/gguf/values.ts';
import { type Config, count } from '../config.ts';
import { type Decoder, describeDecoder, readDecoder } from '../decoder.ts';
import { withGroupedExperts } from '../experts.ts';
import type { Family, Keys } from '../family.ts';
import { readRope } from '../rope.ts';
import { eachMatrix, weight } from '../rules.ts';

/** llama.cpp expects a plain query matrix in models of these depths, and a factored one in all others. */
const LITE_DEPTHS = [26, 27];

/** Keys and values come from one narrow latent vector, which llama.cpp caches in their place. */
function latentAttention({ config, width, heads, layers }: Decoder) {
  const size = count.max(4096);
  const {
    kv_lora_rank: rank,
    q_lora_rank: queryRank,
    qk_nope_head_dim: plain,
    qk_rope_head_dim: rotary,
    v_head_dim: valueSize,
  } = config.read({
    kv_lora_rank: count,
    q_lora_rank: count.optional(),
    qk_nope_head_dim: size,
    qk_rope_head_dim: size,
    v_head_dim: size,
  });
  if (LITE_DEPTHS.includes(layers) !== !queryRank)
    throw config.unsupported(
      'q_lora_rank',
      queryRank ?? null,
      'null in models of 26 or 27 layers, and a rank in all others',
    );
  const queries = heads * (plain + rotary);
  const expansion = [heads * (plain + valueSize), rank];
  const tensors = [
    ...(queryRank
      ? [
          weight('attn_q_a', 'self_attn.q_a_proj', [queryRank, width]),
          weight('attn_q_a_norm', 'self_attn.q_a_layernorm', [queryRank]),
          weight('attn_q_b', 'self_attn.q_b_proj', [queries, queryRank]),
        ]
      : [weight('attn_q', 'self_attn.q_proj', [queries, width])]),
    weight('attn_kv_a_mqa', 'self_attn.kv_a_proj_with_mqa', [rank + rotary, width]),
    weight('attn_kv_a_norm', 'self_attn.kv_a_layernorm', [rank]),
    weight(
      'attn_k_b',
      'self_attn.kv_b_proj',
      expansion,
      eachMatrix([heads, rank, plain], (head) => transposed(sliced(head, 0, plain))),
    ),
    weight(
      'attn_v_b',
      'self_attn.kv_b_proj',
      expansion,
      eachMatrix([heads, valueSize, rank], (head) => sliced(head, plain, valueSize)),
    ),
    weight('attn_output', 'self_attn.o_proj', [width, heads * valueSize]),
  ];
  const keys = {
    'attention.head_count_kv': gguf.u32(1),
    'attention.key_length': gguf.u32(rank + rotary),
    'attention.value_length': gguf.u32(rank),
    'attention.key_length_mla': gguf.u32(plain + rotary),
    'attention.value_length_mla': gguf.u32(valueSize),
    'attention.q_lora_rank': queryRank ? gguf.u32(queryRank) : undefined,
    'attention.kv_lora_rank': gguf.u32(rank),
    'rope.dimension_count': gguf.u32(rotary),
  };
  return { tensors, keys };
}

/** Here YaRN's magnitude goes into the attention scale, which llama.cpp works out from one key. */
function yarnKeys(config: Config): Keys {
  const { mscale = 1, mscale_all_dim: share } = readRope(config);
  if (!share) return {};
  if (mscale !== share) throw config.unsupported('mscale', mscale, 'the same value as mscale_all_dim');
  return { 'rope.scaling.yarn_log_multiplier': gguf.f32(0.1 * share), 'rope.scaling.attn_factor': undefined };
}

export const deepseek2: Family = {
  architecture: 'deepseek2',
  classes: { deepseek_v3: ['DeepseekV3ForCausalLM'], deepseek_v2: ['DeepseekV2ForCausalLM'] },
  describe(stated, shapeOf) {
    const isThird = stated.read({ model_type: z.string().default('') }).model_type !== 'deepseek_v2';
    const routing = {
      scoring_func: isThird ? 'sigmoid' : 'softmax',
      norm_topk_prob: isThird,
      routed_scaling_factor: isThird ? 2.5 : 1,
    };
    const decoder = readDecoder(stated, shapeOf, { ...routing, max_position_embeddings: 4096, head_dim: 64 });
    const { config } = decoder;
    config.require('rope_interleave', true, true);
    const [latent, experts] = [latentAttention(decoder), withGroupedExperts(config)];
    const description = describeDecoder(decoder, {
      ...experts,
      attention: () => latent.tensors,
      keys: { ...experts.keys, ...latent.keys, ...yarnKeys(config) },
    });
    // llama.cpp has no use for this family's layer that predicts the token after next.
    return {
      ...description,
      ignored: (name) => name.startsWith(`layers.${decoder.layers}.`) || name.endsWith('.inv_freq'),
    };
  },
};
