import type { Checkpoint } from '../../checkpoint/checkpoint.ts';
import { storedView, type View } from '../../checkpoint/view.ts';
import type { TypeName } from '../../codecs/types.ts';
import { type GgufMetadata, type GgufValue, gguf, stringAt } from '../../formats/gguf/values.ts';
import { modelError, usageError } from '../../runtime/errors.ts';
import type { Context } from '../../runtime/events.ts';
import { product, sum } from '../../runtime/sizes.ts';

import type { Source } from '../../sources/source.ts';

export interface SourceTensor {
  name: string;
  shape: number[];
  view: View;
  /** Its type in a GGUF source, which it keeps if it is never quantized. Other sources' such tensors become F32. */
  storedType?: TypeName;
}

/** A model in llama.cpp's terms, before any type is chosen. */
export interface GgufSource {
  metadata: GgufMetadata;
  /** By layer, then by name: the order in which llama.cpp's mixes count them. */
  tensors: SourceTensor[];
}

export const layerOf = (name: string) => Number(/^blk\.(\d+)\./.exec(name)?.[1] ?? -1);

const inLayerOrder = (tensors: SourceTensor[]) =>
  tensors.toSorted((a, b) => layerOf(a.name) - layerOf(b.name) || (a.name < b.name ? -1 : 1));

/** These describe the source's files, not the model. */
const FILE_KEYS = /^(split\.|general\.(alignment|file_type|quantization_version)$|quantize\.imatrix\.)/;

function fromGguf({ tensors, name }: Checkpoint, metadata: GgufMetadata): GgufSource {
  if (!stringAt(metadata, 'general.architecture') || tensors.size === 0) {
    throw modelError(`${name} is a GGUF file, but not a model: it has no architecture or no tensors.`);
  }
  return {
    metadata: new Map([...metadata].filter(([key]) => !FILE_KEYS.test(key))),
    tensors: inLayerOrder(
      [...tensors.values()].map((tensor) => ({
        name: tensor.name,
        shape: tensor.shape,
        view: storedView(tensor),
        storedType: tensor.type,
      })),
    ),
  };
}

function sizeLabel(weights: number): string {
  const [unit, suffix] =
    weights >= 1e12 ? [1e12, 'T'] : weights >= 1e9 ? [1e9, 'B'] : weights >= 1e6 ? [1e6, 'M'] : [1e3, 'K'];
  return `${(weights / unit).toFixed(weights / unit < 10 ? 1 : 0)}${suffix}`;
}

async function fromTransformers(
  source: Source,
  preTokenizer: string | undefined,
  context: Context,
): Promise<GgufSource> {
  const {
    folder,
    components: [component],
  } = source;
  if (source.isPipeline || !component)
    throw modelError(
      `${folder.label} is a diffusers pipeline, which cannot be written as GGUF. Use an sdnq: or hf: target.`,
    );
  const [{ Config }, { readModel }, { describeTokenizer }] = await Promise.all([
    import('../../models/config.ts'),
    import('../../models/model.ts'),
    import('../../models/tokenizers/tokenizer.ts'),
  ]);
  const config = new Config({ ...component.config, ...component.changes }, component.configLocation);
  const model = await readModel(config, component.weights, folder.label, source.inputs(), context);
  const tokenizer = await describeTokenizer(folder, model, preTokenizer);
  const metadata: GgufMetadata = new Map();
  const add = (prefix: string, keys: Record<string, GgufValue | undefined>) => {
    for (const [key, value] of Object.entries(keys)) if (value) metadata.set(`${prefix}.${key}`, value);
  };
  add('general', {
    architecture: gguf.string(model.architecture),
    type: gguf.string('model'),
    name: gguf.string(source.name),
    size_label: gguf.string(sizeLabel(sum(model.tensors, ({ shape }) => product(shape)))),
  });
  add(model.architecture, model.keys);
  add('tokenizer.ggml', tokenizer.ggml);
  add('tokenizer', tokenizer.templates);
  return { metadata, tensors: inLayerOrder(model.tensors) };
}

export async function ggufSourceOf(
  source: Source,
  preTokenizer: string | undefined,
  context: Context,
): Promise<GgufSource> {
  if (!source.gguf?.metadata) return fromTransformers(source, preTokenizer, context);
  if (preTokenizer) throw usageError('--pre-tokenizer does not apply: a GGUF source keeps the tokenizer that it has.');
  return fromGguf(source.gguf, source.gguf.metadata);
}
