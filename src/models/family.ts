import type { GgufValue } from '../formats/gguf/values.ts';
import type { Config } from './config.ts';

/** One tensor of a family: what the checkpoint calls it, and what it becomes. */
export interface TensorRule {
  /** Its GGUF name. */
  name: string;
  /** Its checkpoint name, without the family's prefix. */
  source: string;
  /** Its shape in the checkpoint. */
  shape: number[];
  optional?: boolean;
  /** It is stored [in, out]. */
  transpose?: boolean;
  /** Rotary pairs lie half a head of this size apart, and llama.cpp wants them adjacent. */
  interleave?: number;
}

export interface Description {
  /** Metadata, without the architecture's prefix. */
  keys: Record<string, GgufValue | undefined>;
  /** The width of the token embedding and of the output head. */
  width: number;
  /** The checkpoint's name for the token embedding. */
  embedding: string;
  /** Whether the output head is the embedding when the config does not say. */
  tiedByDefault: boolean;
  /** All but the embedding and the head. */
  tensors: TensorRule[];
  /** Vectors that come from the config instead of the weights. */
  computed?: Record<string, Float32Array>;
  notices?: string[];
}

/** What a GGUF file says of its model. */
export interface GgufFacts {
  /** A key's value, named without the architecture's prefix. */
  key(name: string): unknown;
  has(tensor: string): boolean;
  ropeDivisors: Float32Array | undefined;
}

export interface Family {
  /** llama.cpp's name for it. */
  architecture: string;
  /** The transformers classes that it covers, by their `model_type`. */
  classes: Record<string, string[]>;
  /** What a model with a head puts before its other tensors' names. */
  prefix: string;
  /** Buffers that old checkpoints carry and no runtime needs. */
  ignored?: RegExp;
  describe(config: Config): Description;
  /** The reverse: the config's fields, for the first of `classes`. */
  configOf(facts: GgufFacts): Record<string, unknown>;
}

/** The rules for `layers` layers, given those of one with its names relative to the layer. */
export function forEachLayer(layers: number, sourcePrefix: string, rules: TensorRule[]): TensorRule[] {
  return Array.from({ length: layers }, (_, layer) =>
    rules.map((rule) => ({
      ...rule,
      name: `blk.${layer}.${rule.name}`,
      source: `${sourcePrefix}.${layer}.${rule.source}`,
    })),
  ).flat();
}
