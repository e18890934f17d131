// The decoder that most families are a variation of: RMS norms, rotary attention and a gated MLP.
import { z } from 'zod';
import { gguf } from '../formats/gguf/values.ts';
import { range } from '../runtime/sizes.ts';
import { type Config, count, layerCount } from './config.ts';
import type { Description, GgufFacts, Keys, ShapeOf } from './family.ts';
import { describeRope, type RopeAbilities, ropeConfig } from './rope.ts';
import { bias, optional, PLUS_ONE, pairingRotary, type TensorRule, under, weight } from './rules.ts';
import { describeWindows } from './windows.ts';

/** `defaults` are those of the family's class in transformers, which a config may leave out. */
export function readDecoder(stated: Config, shapeOf: ShapeOf, defaults: Record<string, unknown>) {
  const config = stated.withDefaults(defaults);
  const fields = config.read({
    hidden_size: count,
    intermediate_size: count,
    num_hidden_layers: layerCount,
    num_attention_heads: count.max(4096),
    num_key_value_heads: count.max(4096).optional(),
    head_dim: count.max(4096).optional(),
    max_position_embeddings: count,
    rms_norm_eps: z.number().positive().default(1e-6),
  });
  const { hidden_size: width, num_attention_heads: heads } = fields;
  const headSize = fields.head_dim ?? Math.floor(width / heads);
  if (headSize % 2 !== 0 || headSize > 4096) throw config.unsupported('head_dim', headSize, 'an even head size');
  return {
    config,
    shapeOf,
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

export type Decoder = ReturnType<typeof readDecoder>;

/** The decoder as one layer sees it: `shapeOf` takes names within the layer. */
export type Layer = Decoder & { index: number };

export interface AttentionTraits {
  /** llama.cpp runs it with adjacent rotary pairs. */
  pairsRotary?: boolean;
  /** The projections that llama.cpp can add a bias to. */
  biases?: 'qkv' | 'all';
  /** Each head's query and key pass through a norm. */
  headNorms?: boolean;
}

/** Where a family departs from the plain decoder. */
export interface Variation extends AttentionTraits {
  tied?: Description['tied'];
  activation?: 'silu' | 'gelu';
  rope?: RopeAbilities;
  /** All layers have a sliding window but the last of every so many. */
  windowPeriod?: number | 'any';
  /** The checkpoint's name for each norm of a layer but the first. */
  norms?: Record<string, string>;
  /** Norms store their gain less one. */
  offsetNorms?: boolean;
  attention?(layer: Layer): TensorRule[];
  feedForward?(layer: Layer): TensorRule[];
  /** Where the checkpoint keeps a layer that predicts the token after next, and its own tensors by their full names. */
  nextToken?: { source: string; tensors: TensorRule[] } | undefined;
  tensors?: TensorRule[];
  keys?: Keys;
}

export function attention({ width, heads, keyHeads, headSize }: Decoder, traits: AttentionTraits): TensorRule[] {
  const project = (side: string, rows: number): TensorRule[] => {
    const [name, source] = [`attn_${side}`, `self_attn.${side}_proj`];
    const change = (columns: number) =>
      traits.pairsRotary && side !== 'v' ? pairingRotary(headSize, columns) : undefined;
    return [
      weight(name, source, [rows, width], change(width)),
      ...(traits.biases ? [optional(bias(name, source, rows, change(1)))] : []),
    ];
  };
  return [
    ...project('q', heads * headSize),
    ...project('k', keyHeads * headSize),
    ...project('v', keyHeads * headSize),
    weight('attn_output', 'self_attn.o_proj', [width, heads * headSize]),
    ...(traits.biases === 'all' ? [optional(bias('attn_output', 'self_attn.o_proj', width))] : []),
    ...(traits.headNorms
      ? ['q', 'k'].map((side) => weight(`attn_${side}_norm`, `self_attn.${side}_norm`, [headSize]))
      : []),
  ];
}

/** `suffix` follows each GGUF name, as for a shared expert. */
export function gatedMlp(
  width: number,
  innerWidth: number,
  source = 'mlp',
  suffix = '',
  takesBias = false,
): TensorRule[] {
  return ['gate', 'up', 'down'].flatMap((role) => {
    const [name, path] = [`ffn_${role}${suffix}`, `${source}.${role}_proj`];
    const [rows, columns] = role === 'down' ? [width, innerWidth] : [innerWidth, width];
    return [weight(name, path, [rows, columns]), ...(takesBias ? [optional(bias(name, path, rows))] : [])];
  });
}

function layerRules(decoder: Decoder, variation: Variation, index: number, source: string): TensorRule[] {
  const layer = { ...decoder, index, shapeOf: (name: string) => decoder.shapeOf(`${source}.${name}`) };
  const { norms = { ffn_norm: 'post_attention_layernorm' } } = variation;
  return under(`blk.${index}`, source, [
    ...Object.entries({ attn_norm: 'input_layernorm', ...norms }).map(([name, path]) =>
      weight(name, path, [layer.width]),
    ),
    ...(variation.attention?.(layer) ?? attention(layer, variation)),
    ...(variation.feedForward?.(layer) ??
      gatedMlp(layer.width, layer.innerWidth, 'mlp', '', variation.biases === 'all')),
  ]);
}

const ACTIVATIONS = { silu: /^(silu|swish)$/, gelu: /^gelu/ };

export function describeDecoder(decoder: Decoder, variation: Variation): Description {
  const { config, width, headSize, layers, context } = decoder;
  const { activation = 'silu', nextToken } = variation;
  const stated = config.read({ hidden_act: z.string().optional(), hidden_activation: z.string().optional() });
  const found = stated.hidden_activation ?? stated.hidden_act ?? activation;
  if (!ACTIVATIONS[activation].test(found)) throw config.unsupported('hidden_act', found, activation);

  const rope = describeRope(config, headSize, context, variation.rope ?? {});
  const windows = describeWindows(decoder, variation.windowPeriod);
  const tensors = [
    weight('output_norm', 'norm', [width]),
    ...range(layers).flatMap((index) => layerRules(decoder, variation, index, `layers.${index}`)),
    ...(nextToken ? [...layerRules(decoder, variation, layers, nextToken.source), ...nextToken.tensors] : []),
    ...(variation.tensors ?? []),
  ];
  const isOffset = ({ name }: TensorRule) => variation.offsetNorms && /(?<!ssm_)norm\.weight$/.test(name);
  return {
    keys: {
      block_count: gguf.u32(layers + (nextToken ? 1 : 0)),
      nextn_predict_layers: nextToken && gguf.u32(1),
      context_length: gguf.u32(context),
      embedding_length: gguf.u32(width),
      feed_forward_length: gguf.u32(decoder.innerWidth),
      'attention.head_count': gguf.u32(decoder.heads),
      'attention.head_count_kv': gguf.u32(decoder.keyHeads),
      'attention.key_length': gguf.u32(headSize),
      'attention.value_length': gguf.u32(headSize),
      'attention.layer_norm_rms_epsilon': gguf.f32(decoder.epsilon),
      ...rope.keys,
      ...windows.keys,
      ...variation.keys,
    },
    width,
    embedding: 'embed_tokens.weight',
    tied: variation.tied ?? false,
    tensors: tensors.map((rule) => (isOffset(rule) ? { ...rule, change: PLUS_ONE } : rule)),
    ignored: (name) => name.endsWith('rotary_emb.inv_freq'),
    computed: rope.computed,
    notices: windows.notices,
  };
}

/** For a config that promises a layer for the token after next, which transformers does not save again. */
export function withMissingNextToken(description: Description, config: Config, field: string): Description {
  const promised = config.read({ [field]: z.int().default(0) })[field];
  if (!promised || description.keys.nextn_predict_layers) return description;
  const notice = `config.json promises a multi-token-prediction layer (${field}) that the weights lack. The model is written without it.`;
  return { ...description, notices: [...(description.notices ?? []), notice] };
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
    sliding_window: key('attention.sliding_window') || undefined,
    rope_parameters: ropeConfig(facts),
  };
}
