import type { GgufValue } from '../formats/gguf/values.ts';
import type { Config } from './config.ts';
import type { TensorRule } from './rules.ts';

export type Keys = Record<string, GgufValue | undefined>;

/** A checkpoint tensor's shape, by its name without the family's prefix. Families that have several layouts ask. */
export type ShapeOf = (name: string) => number[] | undefined;

export interface Description {
  /** Metadata, without the architecture's prefix. */
  keys: Keys;
  /** The width of the token embedding and of the output head. */
  width: number;
  /** The checkpoint's name for the token embedding. */
  embedding: string;
  /** Whether the output head is the embedding when the config does not say; or always, in llama.cpp. */
  tied: boolean | 'always';
  /** All but the embedding and the head. */
  tensors: TensorRule[];
  /** Tensors that no runtime needs. */
  ignored?: ((name: string) => boolean) | undefined;
  /** Vectors that come from the config instead of the weights. */
  computed?: Record<string, Float32Array> | undefined;
  notices?: string[];
}

/** What a GGUF file says of its model. */
export interface GgufFacts {
  /** A key's value, named without the architecture's prefix. */
  key(name: string): unknown;
  has(tensor: string): boolean;
  ropeDivisors: Float32Array | undefined;
}

/** Where a family's forward pass departs from what its GGUF keys and tensors tell. */
export interface ForwardTraits {
  /** In GGUF its rotary pairs are adjacent, not half a head apart. */
  adjacentPairs?: boolean;
  activation?: 'silu' | 'gelu';
  /** The embedding is multiplied by the root of its width. */
  scalesEmbedding?: boolean;
  /** All layers have a sliding window but the last of every so many. */
  windowPeriod?: number;
  /** Those layers have a plain rotary embedding of their own, or are the only ones that have one. */
  localRope?: 'own' | 'only';
  /** Attention's scores are divided by its root. Default: the head size. */
  queryScalar?(sizes: Record<'layers' | 'width' | 'heads' | 'headSize', number>): number;
}

export interface Family {
  /** llama.cpp's name for it. */
  architecture: string;
  /** The transformers classes that it covers, by their `model_type`. */
  classes: Record<string, string[]>;
  /** What a model with a head puts before its other tensors' names. Default: `model.` */
  prefix?: string;
  describe(config: Config, shapeOf: ShapeOf): Description;
  /** Present if `calibrate` and `eval` can run it. */
  forward?: ForwardTraits;
  /** The reverse: the config's fields, for the first of `classes`. Undefined if the file is another family's. */
  configOf?(facts: GgufFacts): Record<string, unknown> | undefined;
}
