import { z } from 'zod';
import { gguf } from '../../formats/gguf/values.ts';
import { type Config, count, layerCount } from '../config.ts';
import { biased, forEachLayer, weight } from '../rules.ts';
import type { Tower } from './projector.ts';

/** The towers of CLIP and SigLIP, which differ in their first steps. Configs leave out what equals `defaults`. */
export function describeVit(config: Config, defaults: Record<string, unknown> = {}) {
  const fields = config
    .inner('vision_config')
    .withDefaults(defaults)
    .read({
      model_type: z.string().default(''),
      hidden_size: count.default(768),
      intermediate_size: count.default(3072),
      num_hidden_layers: layerCount.default(12),
      num_attention_heads: count.default(12),
      image_size: count.default(224),
      patch_size: count.default(16),
      layer_norm_eps: z.number().positive().optional(),
      hidden_act: z.enum(['gelu', 'gelu_new', 'gelu_pytorch_tanh', 'quick_gelu']).optional(),
    });
  const isClip = fields.model_type === 'clip_vision_model';
  const { hidden_size: width, intermediate_size: innerWidth, image_size: imageSize, patch_size: patchSize } = fields;
  const epsilon = fields.layer_norm_eps ?? (isClip ? 1e-5 : 1e-6);
  const tower: Tower = {
    width,
    innerWidth,
    imageSize,
    patchSize,
    epsilon,
    layers: fields.num_hidden_layers,
    heads: fields.num_attention_heads,
  };
  const side = Math.floor(imageSize / patchSize);
  const patches = biased('v.patch_embd', 'embeddings.patch_embedding', [width, 3, patchSize, patchSize]);
  const classToken = [
    { name: 'v.class_embd', source: 'embeddings.class_embedding', shape: [width] },
    ...biased('v.pre_ln', 'pre_layrnorm', [width]),
  ];
  const layer = [
    ...biased('ln1', 'layer_norm1', [width]),
    ...biased('ln2', 'layer_norm2', [width]),
    ...['q', 'k', 'v', 'out'].flatMap((role) => biased(`attn_${role}`, `self_attn.${role}_proj`, [width, width])),
    ...biased('ffn_up', 'mlp.fc1', [innerWidth, width]),
    ...biased('ffn_down', 'mlp.fc2', [width, innerWidth]),
  ];
  return {
    tower,
    side,
    modelType: fields.model_type,
    // With neither of its flags, llama.cpp uses CLIP's quick GELU.
    keys: { use_gelu: gguf.bool((fields.hidden_act ?? (isClip ? 'quick_gelu' : 'gelu')) !== 'quick_gelu') },
    lastNorm: biased('v.post_ln', 'post_layernorm', [width]),
    /** All up to the end of the first `layers` layers. */
    tensors: (layers = tower.layers) => [
      ...(isClip ? [...patches.slice(0, 1), ...classToken] : patches),
      weight('v.position_embd', 'embeddings.position_embedding', [side * side + Number(isClip), width]),
      ...forEachLayer(layers, 'encoder.layers', layer, 'v.blk'),
    ],
  };
}
