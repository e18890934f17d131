import { z } from 'zod';
import { describeDecoder, readDecoder, withMissingNextToken } from '../decoder.ts';
import { withGroupedExperts } from '../experts.ts';
import type { Family } from '../family.ts';
import { optional, under, weight } from '../rules.ts';

export const glm4moe: Family = {
  architecture: 'glm4moe',
  classes: { glm4_moe: ['Glm4MoeForCausalLM'] },
  describe(stated, shapeOf) {
    const routing = { scoring_func: 'sigmoid', norm_topk_prob: true, routed_scaling_factor: 1 };
    const decoder = readDecoder(stated, shapeOf, {
      ...routing,
      max_position_embeddings: 131072,
      rms_norm_eps: 1e-5,
      partial_rotary_factor: 0.5,
    });
    const { config, width, layers } = decoder;
    const [source, table] = [`layers.${layers}`, shapeOf('embed_tokens.weight') ?? []];
    const tensors = under(`blk.${layers}.nextn`, source, [
      weight('eh_proj', 'eh_proj', [width, 2 * width]),
      weight('enorm', 'enorm', [width]),
      weight('hnorm', 'hnorm', [width]),
      optional(weight('embed_tokens', 'embed_tokens', table)),
      optional(weight('shared_head_head', 'shared_head.head', table)),
      optional(weight('shared_head_norm', 'shared_head.norm', [width])),
    ]);
    const description = describeDecoder(decoder, {
      ...withGroupedExperts(config),
      biases: 'qkv',
      headNorms: config.read({ use_qk_norm: z.boolean().default(false) }).use_qk_norm,
      norms: { post_attention_norm: 'post_attention_layernorm' },
      rope: { isPartial: true },
      nextToken: shapeOf(`${source}.eh_proj.weight`) && { source, tensors },
    });
    return withMissingNextToken(description, config, 'num_nextn_predict_layers');
  },
};
