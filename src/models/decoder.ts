// The decoder that most families are a variation of: RMS norms, rotary attention and a gated MLP.
import { z } from 'zod';
import { gguf } from '../formats/gguf/values.ts';
import { type Config, count, layerCount } from './config.ts';
import { type Description, forEachLayer, type GgufFacts, type TensorRule } from './family.ts';
import { describeRope, ropeConfig } from './rope.ts';

/** Where a family departs from the plain decoder. */
export interface Variation {
  /** transformers' default for the context. */
  context: number;
  /** transformers' default for the head size, when that is not width over heads. */
  headSize?: number;
  /** llama.cpp runs it with adjacent rotary pairs, and takes Llama 3's rope scaling. */
  interleavedRope?: boolean;
  /** The projections that llama.cpp can add a bias to. */
  biases?: 'qkv' | 'all';
  /** Each head's query and key pass through a norm. */
  headNorms?: boolean;
}

function readSizes(config: Config, variation: Variation) {
  const fields = config.read({
    hidden_size: count,
    intermediate_size: count,
    num_hidden_layers: layerCount,
    num_attention_heads: count,
    num_key_value_heads: count.optional(),
    head_dim: count.max(4096).optional(),
    max_position_embeddings: count.default(variation.context),
    rms_norm_eps: z.number().positive().default(1e-6),
    hidden_act: z.string().default('silu'),
  });
  const { hidden_size: width, num_attention_heads: heads, hidden_act: activation } = fields;
  if (activation !== 'silu' && activation !== 'swish') throw config.unsupported('hidden_act', activation, 'silu');
  const headSize = fields.head_dim ?? variation.headSize ?? Math.floor(width / heads);
  if (headSize % 2 !== 0) throw config.unsupported('head_dim', headSize, 'an even head size');
  return {
    width,
    heads,
    headSize,
    keyHeads: fields.num_key_value_heads ?? heads,
    innerWidth: fields.intermediate_size,
    layers: fields.num_hidden_layers,
    context: fields.max_position_embeddings,
    epsilon: fields.rms_norm_eps,
  };
}

function layerRules(sizes: ReturnType<typeof readSizes>, variation: Variation): TensorRule[] {
  const { width, heads, keyHeads, headSize, innerWidth } = sizes;
  const interleave = variation.interleavedRope ? headSize : undefined;
  const norm = (name: string, source: string, size: number) => ({
    name: `${name}.weight`,
    source: `${source}.weight`,
    shape: [size],
  });
  const linear = (name: string, source: string, rows: number, columns: number, interleave?: number): TensorRule[] => {
    const weight = { name: `${name}.weight`, source: `${source}.weight`, shape: [rows, columns], interleave };
    const takesBias = variation.biases === 'all' || (variation.biases === 'qkv' && /^attn_[qkv]$/.test(name));
    return takesBias
      ? [weight, { name: `${name}.bias`, source: `${source}.bias`, shape: [rows], interleave, optional: true }]
      : [weight];
  };
  return [
    norm('attn_norm', 'input_layernorm', width),
    ...linear('attn_q', 'self_attn.q_proj', heads * headSize, width, interleave),
    ...linear('attn_k', 'self_attn.k_proj', keyHeads * headSize, width, interleave),
    ...linear('attn_v', 'self_attn.v_proj', keyHeads * headSize, width),
    ...linear('attn_output', 'self_attn.o_proj', width, heads * headSize),
    ...(variation.headNorms
      ? ['q', 'k'].map((side) => norm(`attn_${side}_norm`, `self_attn.${side}_norm`, headSize))
      : []),
    norm('ffn_norm', 'post_attention_layernorm', width),
    ...linear('ffn_gate', 'mlp.gate_proj', innerWidth, width),
    ...linear('ffn_up', 'mlp.up_proj', innerWidth, width),
    ...linear('ffn_down', 'mlp.down_proj', width, innerWidth),
  ];
}

/** llama.cpp attends to the whole context in these families, which is the same model only within the window. */
function windowNotices(config: Config, context: number): string[] {
  const { sliding_window: window, use_sliding_window: windowed } = config.read({
    sliding_window: count.optional(),
    use_sliding_window: z.boolean().default(true),
  });
  if (!windowed || !window || window >= context) return [];
  return [`llama.cpp has no sliding window for this family, so past ${window} tokens it departs from the original.`];
}

export function describeDecoder(config: Config, variation: Variation): Description {
  const sizes = readSizes(config, variation);
  const { width, headSize, layers, context } = sizes;
  const rope = describeRope(config, headSize, context, variation.interleavedRope ?? false);
  return {
    keys: {
      block_count: gguf.u32(layers),
      context_length: gguf.u32(context),
      embedding_length: gguf.u32(width),
      feed_forward_length: gguf.u32(sizes.innerWidth),
      'attention.head_count': gguf.u32(sizes.heads),
      'attention.head_count_kv': gguf.u32(sizes.keyHeads),
      'attention.key_length': gguf.u32(headSize),
      'attention.value_length': gguf.u32(headSize),
      'attention.layer_norm_rms_epsilon': gguf.f32(sizes.epsilon),
      'rope.dimension_count': gguf.u32(headSize),
      ...rope.keys,
    },
    width,
    embedding: 'embed_tokens.weight',
    tiedByDefault: false,
    tensors: [
      { name: 'output_norm.weight', source: 'norm.weight', shape: [width] },
      ...forEachLayer(layers, 'layers', layerRules(sizes, variation)),
    ],
    computed: rope.computed,
    notices: windowNotices(config, context),
  };
}

export function decoderConfig(facts: GgufFacts): Record<string, unknown> {
  const { key, has } = facts;
  const headSize = key('attention.key_length') ?? Number(key('embedding_length')) / Number(key('attention.head_count'));
  return {
    hidden_size: key('embedding_length'),
    intermediate_size: key('feed_forward_length'),
    num_hidden_layers: key('block_count'),
    num_attention_heads: key('attention.head_count'),
    num_key_value_heads: key('attention.head_count_kv') ?? key('attention.head_count'),
    head_dim: headSize,
    max_position_embeddings: key('context_length'),
    rms_norm_eps: key('attention.layer_norm_rms_epsilon'),
    attention_bias: has('blk.0.attn_output.bias') || undefined,
    mlp_bias: has('blk.0.ffn_down.bias') || undefined,
    rope_parameters: ropeConfig(facts),
  };
}

export const ROTARY_BUFFERS = /\.rotary_emb\.inv_freq$/;
