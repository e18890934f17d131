// Changes to a model itself, made before any type is chosen.
import { namesItsType, valueFromText } from '../../formats/gguf/from-text.ts';
import { type GgufValue, gguf, keepItems, numberAt, stringAt } from '../../formats/gguf/values.ts';
import { usageError } from '../../runtime/errors.ts';
import { type GgufSource, layerOf } from './source.ts';

export interface EditOptions {
  /** Each is `KEY=TYPE:VALUE`, where the type is int, float, bool or str. */
  overrideKv?: readonly string[] | undefined;
  /** Layers to leave out, counted from 0. */
  pruneLayers?: readonly number[] | undefined;
}

function parseOverride(text: string, metadata: GgufSource['metadata']): [string, GgufValue] {
  const [, key, value = ''] = /^([^=]+)=(.*)$/s.exec(text) ?? [];
  if (key && namesItsType(value)) return [key, valueFromText(key, value, metadata.get(key))];
  throw usageError(`--override-kv needs KEY=TYPE:VALUE, with int, float, bool or str as the type, and got "${text}".`);
}

function pruned({ metadata, tensors }: GgufSource, gone: readonly number[]) {
  const prefix = `${stringAt(metadata, 'general.architecture')}.`;
  const count = numberAt(metadata, `${prefix}block_count`) ?? 0;
  const stray = gone.find((layer) => !(Number.isInteger(layer) && layer >= 0 && layer < count));
  if (stray !== undefined)
    throw usageError(`--prune-layers: the model has layers 0 to ${count - 1}, and no layer ${stray}.`);
  const kept = Array.from({ length: count }, (_, layer) => layer).filter((layer) => !gone.includes(layer));
  if (kept.length === 0) throw usageError('--prune-layers would leave no layer.');

  const isPerLayer = (key: string) => key.startsWith(prefix) && !key.endsWith('dimension_sections');
  const edited = new Map(
    [...metadata].map(([key, value]) => [key, isPerLayer(key) ? keepItems(value, count, kept) : value]),
  );
  edited.set(`${prefix}block_count`, gguf.u32(kept.length));
  const dense = numberAt(metadata, `${prefix}leading_dense_block_count`);
  if (dense) edited.set(`${prefix}leading_dense_block_count`, gguf.u32(kept.filter((layer) => layer < dense).length));
  const renamed = (name: string) => name.replace(/^blk\.\d+/, `blk.${kept.indexOf(layerOf(name))}`);
  return {
    metadata: edited,
    tensors: tensors
      .filter(({ name }) => !gone.includes(layerOf(name)))
      .map((tensor) => ({ ...tensor, name: renamed(tensor.name), imatrixName: tensor.name })),
  };
}

export function edited(source: GgufSource, { overrideKv = [], pruneLayers = [] }: EditOptions): GgufSource {
  const { metadata, tensors } = pruneLayers.length > 0 ? pruned(source, pruneLayers) : source;
  return {
    ...source,
    tensors,
    metadata: new Map([...metadata, ...overrideKv.map((text) => parseOverride(text, metadata))]),
  };
}
