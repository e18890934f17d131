import type { Checkpoint } from '../../checkpoint/checkpoint.ts';
import { storedView } from '../../checkpoint/view.ts';
import type { TypeName } from '../../codecs/types.ts';
import { type GgufMetadata, stringAt } from '../../formats/gguf/values.ts';
import type { ModelTensor } from '../../models/model.ts';
import { modelError, usageError } from '../../runtime/errors.ts';
import type { Context } from '../../runtime/events.ts';

import type { Source } from '../../sources/source.ts';

export interface ConversionOptions {
  /** llama.cpp's name for the model's architecture, for when its class is not recognised. */
  family?: string | undefined;
  /** llama.cpp's name for the tokenizer's splitting rules, for when they are not recognised. */
  preTokenizer?: string | undefined;
  /** A regular expression for checkpoint tensors to leave out. */
  dropTensors?: string | undefined;
  /** False leaves out the vision projector's file. */
  mmproj?: boolean | undefined;
}

/** Comparing values needs no tokenizer, and must not fail for want of one. */
export type ConversionSettings = ConversionOptions & { withoutTokenizer?: boolean };

export interface SourceTensor extends ModelTensor {
  /** Its type in a GGUF source, which it keeps if it is never quantized. Other sources' such tensors become F32. */
  storedType?: TypeName;
  /** Its name before layers were renumbered. */
  imatrixName?: string;
  /** The file of a GGUF source that holds it. */
  part?: string;
}

/** A model in llama.cpp's terms, before any type is chosen. */
export interface GgufSource {
  /** What its files are called, before the type. */
  stem: string;
  projector?: { metadata: GgufMetadata; tensors: SourceTensor[] } | undefined;
  metadata: GgufMetadata;
  /** By layer, then by name: the order in which llama.cpp's mixes count them. */
  tensors: SourceTensor[];
}

export const layerOf = (name: string) => Number(/^blk\.(\d+)\./.exec(name)?.[1] ?? -1);

export const inLayerOrder = (tensors: SourceTensor[]) =>
  tensors.toSorted((a, b) => layerOf(a.name) - layerOf(b.name) || (a.name < b.name ? -1 : 1));

/** These describe the source's files, not the model. */
export const LAYOUT_KEYS = /^(split\.|general\.alignment$)/;

function fromGguf({ tensors, name }: Checkpoint, metadata: GgufMetadata): GgufSource {
  if (!stringAt(metadata, 'general.architecture') || tensors.size === 0) {
    throw modelError(`${name} is a GGUF file, but not a model: it has no architecture or no tensors.`);
  }
  return {
    stem: name,
    metadata: new Map(
      [...metadata].filter(([key]) => !LAYOUT_KEYS.test(key) && !/^(quantize\.imatrix|bitpress\.feedback)\./.test(key)),
    ),
    tensors: inLayerOrder(
      [...tensors.values()].map((tensor) => ({
        name: tensor.name,
        shape: tensor.shape,
        view: storedView(tensor),
        storedType: tensor.type,
        floatType: 'F32' as const,
        part: tensor.file.name,
      })),
    ),
  };
}

export async function ggufSourceOf(source: Source, options: ConversionSettings, context: Context): Promise<GgufSource> {
  if (!source.gguf?.metadata)
    return (await import('./from-transformers.ts')).fromTransformers(source, options, context);
  if (options.preTokenizer ?? options.family ?? options.dropTensors)
    throw usageError('--pre-tokenizer, --family and --drop-tensors do not apply: a GGUF source is converted already.');
  return fromGguf(source.gguf, source.gguf.metadata);
}
