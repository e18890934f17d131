import { product } from '../../runtime/sizes.ts';
import { hasOffset } from '../groups.ts';
import { runOf } from '../packing.ts';
import { TYPES, type TypeName } from '../types.ts';
import { type Dtype, dtypeOf, isPacked } from './dtypes.ts';
import { type Layout, levelCount } from './layout.ts';

/** One of the tensors that a quantized module is stored as. */
export interface StoredArray {
  /** What follows the module's name. */
  key: string;
  type: TypeName;
  shape: number[];
  /** Codes that must fill whole runs. */
  packed?: { count: number; run: number };
  /** It does not follow the rows. */
  isShared?: boolean;
  isTransposed?: boolean;
}

/** The keys of the multiplier and the offset that restore quantized scales, and quantized zero points. */
export const SECOND_LEVEL_KEYS = {
  scale: ['scale_2', 'scale_zero_point'],
  zero_point: ['zero_point_scale', 'zero_point_2'],
} as const;

export const isUnsignedInteger = ({ format }: Dtype) => format.kind === 'whole' && format.zero === 0;
export const hasZeroPoint = ({ dtype, levels }: Layout) => levels === 0 && hasOffset(dtypeOf(dtype).format);

function codesArray(key: string, dtype: Dtype, shape: number[]): StoredArray {
  if (!isPacked(dtype)) return { key, type: dtype.storedAs, shape };
  const { codes, bytes } = runOf(dtype.packing);
  const [count, words] = [product(shape), bytes / TYPES[dtype.storedAs].blockBytes];
  return {
    key,
    type: dtype.storedAs,
    shape: words === 1 ? [count / codes] : [count / codes, words],
    packed: { count, run: codes },
  };
}

function scaleArrays(
  layout: Layout,
  key: keyof typeof SECOND_LEVEL_KEYS,
  name: string | undefined,
  shape: number[],
): StoredArray[] {
  const isShared = layout.groups === 0;
  if (!name) return [{ key, type: layout.scaleType, shape, isShared }];
  const dtype = dtypeOf(name);
  const isTable = layout.codebookScales && isUnsignedInteger(dtype);
  const keys = SECOND_LEVEL_KEYS[key].slice(0, hasOffset(dtype.format) && !isTable ? 2 : 1);
  const extras = keys.map(
    (extra): StoredArray => ({ key: extra, type: 'F32', shape: [isTable ? levelCount(dtype) : 1], isShared: true }),
  );
  return [{ ...codesArray(key, dtype, shape), isShared }, ...extras];
}

/** `shape` is the module's own. `isOneRow` says that it is a transposed convolution's. */
export function storedArrays(layout: Layout, shape: number[], isOneRow: boolean): StoredArray[] {
  const { groups, levels, channels, positions, svdRank: rank, modelType: type } = layout;
  const [rows = 1, columns] = [shape[0], channels * positions];
  const [before, kernel] = [isOneRow ? [] : [rows], shape.slice(isOneRow ? 1 : 2)];
  const withGroups = (length: number) => [...before, ...(groups > 1 ? [groups] : []), length, ...kernel];
  let scaleShape = groups > 0 ? withGroups(levels || 1) : levels ? [levels] : shape.map(() => 1);
  let weight = codesArray('weight', dtypeOf(layout.dtype), withGroups(channels / Math.max(1, groups)));
  if (layout.transposesWeight) {
    weight = { ...weight, shape: [columns, rows], isTransposed: true };
    scaleShape = [1, groups > 0 ? rows : 1];
  }
  const turned = layout.transposesSvd;
  const factors: StoredArray[] = [
    { key: 'svd_up', type, shape: turned ? [rank, rows] : [rows, rank], isTransposed: turned },
    { key: 'svd_down', type, shape: turned ? [columns, rank] : [rank, columns], isShared: true },
  ];
  return [
    weight,
    ...scaleArrays(layout, 'scale', layout.scaleDtype, scaleShape),
    ...(hasZeroPoint(layout) ? scaleArrays(layout, 'zero_point', layout.zeroDtype, scaleShape) : []),
    ...(rank > 0 ? factors : []),
  ];
}
