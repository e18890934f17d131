import { gguf } from '../../formats/gguf/values.ts';
import type { Config } from '../config.ts';
import type { Keys } from '../family.ts';
import type { TensorRule } from '../rules.ts';

/** A vision tower and what carries its output into the text model: llama.cpp's second file. */
export interface Projector {
  /** The `model_type` of each whole model that has it. */
  modelTypes: string[];
  /** Its models take any text model, which their `text_config` names. */
  takesAnyText?: boolean;
  /** Tensors go by their names without the prefixes of the model and the tower. */
  describe(
    config: Config,
    textWidth: number,
    preprocessor: Config,
  ): { keys: Keys; tensors: TensorRule[]; ignored?: RegExp };
}

export interface Tower {
  width: number;
  innerWidth: number;
  layers: number;
  heads: number;
  imageSize: number;
  patchSize: number;
  epsilon: number;
}

export function towerKeys(type: string, tower: Tower): Keys {
  return {
    projector_type: gguf.string(type),
    'vision.image_size': gguf.u32(tower.imageSize),
    'vision.patch_size': gguf.u32(tower.patchSize),
    'vision.embedding_length': gguf.u32(tower.width),
    'vision.feed_forward_length': gguf.u32(tower.innerWidth),
    'vision.block_count': gguf.u32(tower.layers),
    'vision.attention.head_count': gguf.u32(tower.heads),
    'vision.attention.layer_norm_epsilon': gguf.f32(tower.epsilon),
  };
}
