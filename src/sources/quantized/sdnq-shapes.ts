// A module's own shape and its groups, worked back from what is stored. The config's group size is not
// relied on, because real files have modules that depart from it.
import { runOf } from '../../codecs/packing.ts';
import { type Dtype, dtypeOf, isPacked } from '../../codecs/sdnq/dtypes.ts';
import { type LayerKind, layoutOf, levelCount, scaleDtypes } from '../../codecs/sdnq/layout.ts';
import type { ModuleSettings } from '../../formats/sdnq-config.ts';
import type { StoredTensor } from '../../formats/stored-tensor.ts';
import { modelError } from '../../runtime/errors.ts';
import { product } from '../../runtime/sizes.ts';
import type { Pile } from './scheme.ts';

export interface Geometry {
  shape: number[];
  /** 0 for one group in all. */
  groups: number;
  isOneRow: boolean;
  isTransposed: boolean;
}

/** sdnq keeps each byte of 1-bit codes in a 64-bit word. */
export const packingOf = ({ packing }: Dtype, { type }: StoredTensor) =>
  type === 'I64' ? ({ order: 'sdnqWide', bits: 1 } as const) : packing;

export function codeCount(dtype: Dtype, tensor: StoredTensor): number {
  const { codes, bytes } = runOf(packingOf(dtype, tensor));
  return Math.floor(tensor.bytes / bytes) * codes;
}

const unknownShape = ({ name }: StoredTensor) =>
  modelError(
    `The shape of ${name} is not in the files, and the config does not tell it. Start from the original model.`,
  );

/** A matrix's shape when both its codes and its scales hide it: from its other tensors, or the model's width. */
function hiddenShape(pile: Pile, path: string, weight: StoredTensor, count: number): number[] {
  if (weight.originalShape) return weight.originalShape;
  const { text_config: text, vision_config: vision } = pile.config as Record<
    string,
    Record<string, unknown> | undefined
  >;
  const width = Number(((/vis(ion|ual)/.test(path) ? vision : text) ?? pile.config).hidden_size);
  let rows = pile.tensors.get(`${path}.bias`)?.shape[0];
  if (/\.(o_proj|down_proj)$/.test(path)) rows ??= width;
  if (/(\.([qkv]|qkv|gate|up|gate_up)_proj|embed_tokens|lm_head)$/.test(path)) rows ??= count / width;
  if (rows && Number.isInteger(rows) && count % rows === 0) return [rows, count / rows];
  throw unknownShape(weight);
}

export function geometryOf(
  pile: Pile,
  path: string,
  settings: ModuleSettings,
  kind: LayerKind,
  weight: StoredTensor,
  scale: StoredTensor,
): Geometry {
  const dtype = dtypeOf(settings.weights_dtype);
  const count = codeCount(dtype, weight);
  const width = settings.use_codebook ? levelCount(dtype) : 1;
  const { scaleDtype } = scaleDtypes(settings);
  const scaleIsPacked = !!scaleDtype && pile.tensors.has(`${path}.scale_2`) && isPacked(dtypeOf(scaleDtype));
  const scaleCount = scaleIsPacked ? codeCount(dtypeOf(scaleDtype), scale) : product(scale.shape);
  const [first = 1, second = 1, third] = scale.shape;
  const isOneRow = kind === 'convTranspose';

  if (weight.originalShape || scaleIsPacked || scaleCount === width) {
    const known = isPacked(dtype) || weight.originalShape ? hiddenShape(pile, path, weight, count) : weight.shape;
    const isTransposed = layoutOf(settings, kind, known, pile.type).transposesWeight;
    let shape = isTransposed && known === weight.shape ? known.toReversed() : known;
    const hasGroupAxis =
      known === weight.shape &&
      known.length > 2 &&
      (kind !== 'conv' || scaleCount > width * (known[0] ?? 1) * product(known.slice(2)));
    if (hasGroupAxis && !isOneRow) shape = [known[0] ?? 1, product(known.slice(1, 3)), ...known.slice(3)];
    const perGroup =
      width * (isOneRow ? product(shape.slice(1)) : (shape[0] ?? 1) * (isTransposed ? 1 : product(shape.slice(2))));
    return { shape, groups: scaleCount === width ? 0 : scaleCount / perGroup, isOneRow, isTransposed };
  }
  if (isOneRow)
    return { shape: [count / (scaleCount / width), ...scale.shape.slice(1)], groups: 1, isOneRow, isTransposed: false };
  if (scale.shape.length === 2 && first === 1 && !isPacked(dtype) && weight.shape[1] === second) {
    if (kind === 'conv') throw unknownShape(weight);
    return { shape: weight.shape.toReversed(), groups: 1, isOneRow, isTransposed: true };
  }
  const isGrouped = third === width && second > 1 && (kind !== 'conv' || second !== width);
  const kernel = scale.shape.slice(isGrouped ? 3 : 2);
  return {
    shape: [first, count / first / product(kernel), ...kernel],
    groups: isGrouped ? second : 1,
    isOneRow,
    isTransposed: false,
  };
}
