import { z } from 'zod';
import { gguf } from '../../formats/gguf/values.ts';
import { range } from '../../runtime/sizes.ts';
import { count } from '../config.ts';
import { attention, type Decoder, describeDecoder, gatedMlp, readDecoder } from '../decoder.ts';
import { type Experts, readExperts } from '../experts.ts';
import type { Family } from '../family.ts';
import { forEachLayer, optional, type TensorRule, weight } from '../rules.ts';
import { fullLayers } from '../windows.ts';
import { GEMMA, GEMMA_DEFAULTS, softCap } from './gemma2.ts';

const headsSchema = z.object({ head_dim: count.max(4096).optional(), num_key_value_heads: count.optional() });

/** The heads of the layers with full attention. Newer configs list them layer by layer. */
function globalHeads({ config, keyHeads }: Decoder, sharesValues: boolean) {
  const fields = config.read({
    per_layer_config: z.record(z.string(), headsSchema).default({}),
    global_head_dim: count.max(4096).default(512),
    num_global_key_value_heads: count.optional(),
  });
  const [listed] = Object.values(fields.per_layer_config);
  return {
    headSize: listed?.head_dim ?? fields.global_head_dim,
    keyHeads: listed?.num_key_value_heads ?? ((sharesValues && fields.num_global_key_value_heads) || keyHeads),
  };
}

/** Experts that run beside the dense MLP, with their gate and up matrices kept as one. */
function expertRules(width: number, { count: experts, innerWidth }: Experts): TensorRule[] {
  return [
    weight('ffn_gate_inp', 'router.proj', [experts, width]),
    { name: 'ffn_gate_inp.scale', source: 'router.scale', shape: [width] },
    { name: 'ffn_down_exps.scale', source: 'router.per_expert_scale', shape: [experts] },
    { name: 'ffn_gate_up_exps.weight', source: 'experts.gate_up_proj', shape: [experts, 2 * innerWidth, width] },
    { name: 'ffn_down_exps.weight', source: 'experts.down_proj', shape: [experts, width, innerWidth] },
    weight('post_ffw_norm_1', 'post_feedforward_layernorm_1', [width]),
    weight('post_ffw_norm_2', 'post_feedforward_layernorm_2', [width]),
    weight('pre_ffw_norm_2', 'pre_feedforward_layernorm_2', [width]),
  ];
}

/** A second, narrow embedding that gives each layer an input of its own. */
function layerInputs({ width, layers, shapeOf }: Decoder, size: number): TensorRule[] {
  const [tokens = 0] = shapeOf('embed_tokens.weight') ?? [];
  return [
    weight('per_layer_token_embd', 'embed_tokens_per_layer', [tokens, layers * size]),
    weight('per_layer_model_proj', 'per_layer_model_projection', [layers * size, width]),
    weight('per_layer_proj_norm', 'per_layer_projection_norm', [size]),
    ...forEachLayer(layers, 'layers', [
      weight('inp_gate', 'per_layer_input_gate', [size, width]),
      weight('proj', 'per_layer_projection', [width, size]),
      weight('post_norm', 'post_per_layer_input_norm', [width]),
    ]),
  ];
}

const oneOrEach = (values: number[]) =>
  new Set(values).size === 1 ? gguf.u32(values[0] as number) : gguf.i32s(values);

export const gemma4: Family = {
  architecture: 'gemma4',
  classes: { gemma4_text: ['Gemma4ForCausalLM'], gemma4: ['Gemma4ForConditionalGeneration'] },
  describe(stated, shapeOf) {
    const decoder = readDecoder(stated, shapeOf, {
      ...GEMMA_DEFAULTS,
      sliding_window: 512,
      max_position_embeddings: 131072,
      rope_theta: 1e6,
    });
    const { config, width, layers } = decoder;
    const flag = z.boolean().default(false);
    const fields = config.read({
      hidden_size_per_layer_input: z.int().min(0).default(256),
      num_kv_shared_layers: z.int().min(0).max(layers).default(0),
      use_double_wide_mlp: flag,
      attention_k_eq_v: flag,
      enable_moe_block: flag,
    });
    const { hidden_size_per_layer_input: inputSize, num_kv_shared_layers: sharing } = fields;
    const [isFull, global] = [fullLayers(decoder, 6), globalHeads(decoder, fields.attention_k_eq_v)];
    const experts = fields.enable_moe_block ? readExperts(config) : undefined;
    const borrowsKeys = (index: number) => index >= layers - sharing;
    const innerWidths = range(layers).map(
      (index) => decoder.innerWidth * (fields.use_double_wide_mlp && borrowsKeys(index) ? 2 : 1),
    );
    const lacks = (index: number, { name }: TensorRule) =>
      (borrowsKeys(index) && /^attn_[kv]/.test(name)) ||
      (fields.attention_k_eq_v && isFull[index] && name.startsWith('attn_v'));
    return describeDecoder(
      { ...decoder, headSize: global.headSize },
      {
        ...GEMMA,
        tied: true,
        windowPeriod: 'any',
        rope: { hasLocal: true, takes: 'proportional' },
        attention: ({ index }) =>
          attention({ ...decoder, ...(isFull[index] && global) }, { headNorms: true }).map((rule) =>
            lacks(index, rule) ? optional(rule) : rule,
          ),
        feedForward: ({ index }) => [
          ...gatedMlp(width, innerWidths[index] as number),
          ...(experts ? expertRules(width, experts) : []),
          { name: 'layer_output_scale.weight', source: 'layer_scalar', shape: [1] },
        ],
        tensors: inputSize > 0 ? layerInputs(decoder, inputSize) : [],
        keys: {
          ...experts?.keys,
          ...softCap(config, 'final_logit_softcapping'),
          feed_forward_length: oneOrEach(innerWidths),
          embedding_length_per_layer_input: gguf.u32(inputSize),
          'attention.head_count_kv': oneOrEach(isFull.map((full) => (full ? global : decoder).keyHeads)),
          'attention.shared_kv_layers': gguf.u32(sharing),
          'attention.sliding_window_pattern': gguf.bools(isFull.map((full) => !full)),
          'attention.key_length_swa': gguf.u32(decoder.headSize),
          'attention.value_length_swa': gguf.u32(decoder.headSize),
          'rope.dimension_count_swa': gguf.u32(decoder.headSize),
        },
      },
    );
  },
};
