import { z } from 'zod';
import { gguf } from '../../formats/gguf/values.ts';
import { count, layerCount } from '../config.ts';
import type { Family } from '../family.ts';
import { biased, forEachLayer, type TensorRule, weight } from '../rules.ts';

/** Checkpoints from TensorFlow call a norm's parts gamma and beta. */
function normRules(name: string, source: string, width: number, isOld: boolean): TensorRule[] {
  return biased(name, `${source}.LayerNorm`, [width]).map((rule, at) =>
    isOld ? { ...rule, source: `${source}.LayerNorm.${at ? 'beta' : 'gamma'}` } : rule,
  );
}

export const bert: Family = {
  architecture: 'bert',
  classes: { bert: ['BertModel', 'BertForMaskedLM', 'BertForPreTraining'] },
  prefix: 'bert.',
  describe(config, shapeOf) {
    const {
      hidden_size: width,
      intermediate_size: innerWidth,
      max_position_embeddings: context,
      ...fields
    } = config.read({
      hidden_size: count.default(768),
      intermediate_size: count.default(3072),
      max_position_embeddings: count.default(512),
      num_hidden_layers: layerCount.default(12),
      num_attention_heads: count.default(12),
      type_vocab_size: count.default(2),
      layer_norm_eps: z.number().positive().default(1e-12),
      hidden_act: z.string().default('gelu'),
    });
    if (!fields.hidden_act.startsWith('gelu')) throw config.unsupported('hidden_act', fields.hidden_act, 'GELU');
    config.require('position_embedding_type', 'absolute', 'absolute');
    config.require('is_decoder', false, false);
    const isOld = !!shapeOf('embeddings.LayerNorm.gamma');
    return {
      keys: {
        block_count: gguf.u32(fields.num_hidden_layers),
        context_length: gguf.u32(context),
        embedding_length: gguf.u32(width),
        feed_forward_length: gguf.u32(innerWidth),
        'attention.head_count': gguf.u32(fields.num_attention_heads),
        'attention.layer_norm_epsilon': gguf.f32(fields.layer_norm_eps),
        'attention.causal': gguf.bool(false),
      },
      width,
      embedding: 'embeddings.word_embeddings.weight',
      tied: 'always',
      ignored: (name) => /^(cls\.|pooler\.|embeddings\.position_ids$)/.test(name),
      tensors: [
        weight('position_embd', 'embeddings.position_embeddings', [context, width]),
        weight('token_types', 'embeddings.token_type_embeddings', [fields.type_vocab_size, width]),
        ...normRules('token_embd_norm', 'embeddings', width, isOld),
        ...forEachLayer(fields.num_hidden_layers, 'encoder.layer', [
          ...['query', 'key', 'value'].flatMap((side) =>
            biased(`attn_${side[0]}`, `attention.self.${side}`, [width, width]),
          ),
          ...biased('attn_output', 'attention.output.dense', [width, width]),
          ...normRules('attn_output_norm', 'attention.output', width, isOld),
          ...biased('ffn_up', 'intermediate.dense', [innerWidth, width]),
          ...biased('ffn_down', 'output.dense', [width, innerWidth]),
          ...normRules('layer_output_norm', 'output', width, isOld),
        ]),
      ],
    };
  },
};
