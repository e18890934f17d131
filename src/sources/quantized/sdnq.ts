import { derived, reshaped, sizeOf, transposed, type View, valuesView } from '../../checkpoint/view.ts';
import { hasOffset } from '../../codecs/groups.ts';
import { isUnsignedInteger, SECOND_LEVEL_KEYS } from '../../codecs/sdnq/arrays.ts';
import { type Dtype, dtypeOf } from '../../codecs/sdnq/dtypes.ts';
import { hadamardSize, type LayerKind, levelCount, scaleDtypes, usesMatmul } from '../../codecs/sdnq/layout.ts';
import { isPlainFloat } from '../../codecs/types.ts';
import {
  isOlderThan,
  type ModuleSettings,
  parseSdnqConfig,
  type SdnqConfig,
  settingsFor,
} from '../../formats/sdnq-config.ts';
import type { StoredTensor } from '../../formats/stored-tensor.ts';
import { modelError } from '../../runtime/errors.ts';
import { product } from '../../runtime/sizes.ts';
import { numbersOf, type Weight, weightOf } from '../weight.ts';
import { codesOf, mismatch, type Pile, type Scheme } from './scheme.ts';
import { codeCount, type Geometry, geometryOf, packingOf } from './sdnq-shapes.ts';

/** A tensor's codes as one row of levels, by the rules of the release that wrote them. */
function levelsOf(tensor: StoredTensor, dtype: Dtype, config: SdnqConfig): View {
  if (tensor.type !== dtype.storedAs && !(tensor.type === 'I64' && dtype.format.bits === 1))
    throw mismatch(tensor, `${dtype.storedAs}, for ${dtype.name}`);
  let { format } = dtype;
  if (format.kind === 'float' && dtype.isCustom && isOlderThan(config, '0.2.2')) {
    format = { ...format, lowestExponent: isOlderThan(config, '0.1.6') ? 'normal' : 'normalWithOne' };
  }
  return codesOf(tensor, packingOf(dtype, tensor), format, 1, codeCount(dtype, tensor));
}

const asRow = (view: View) => reshaped(view, sizeOf(view));

/** Scales or zero points as one row, restored if they are quantized themselves. */
function tableOf(
  pile: Pile,
  path: string,
  key: keyof typeof SECOND_LEVEL_KEYS,
  settings: ModuleSettings,
  config: SdnqConfig,
): View {
  const tensor = pile.need(`${path}.${key}`);
  const [multiplierKey, offsetKey] = SECOND_LEVEL_KEYS[key].map((extra) => `${path}.${extra}`) as [string, string];
  const name = scaleDtypes(settings)[key === 'scale' ? 'scaleDtype' : 'zeroDtype'];
  if (!name) {
    if (!isPlainFloat(tensor.type)) throw mismatch(tensor, 'floats, or a scale_dtype in the config');
    return asRow(numbersOf(tensor));
  }
  const [dtype, multiplier] = [dtypeOf(name), pile.need(multiplierKey)];
  const levels = levelsOf(tensor, dtype, config);
  const isTable = settings.use_codebook_scale && isUnsignedInteger(dtype);
  if (product(multiplier.shape) !== (isTable ? levelCount(dtype) : 1))
    throw mismatch(multiplier, isTable ? 'a level for each code' : 'one value');
  if (isTable) return asRow(lookedUp(reshaped(levels, 1), asRow(numbersOf(multiplier)), [0], 1, levels.columns));
  const offsets = hasOffset(dtype.format) ? numbersOf(pile.need(offsetKey)) : undefined;
  return derived('scaled', levels, { scales: numbersOf(multiplier), offsets, block: [1, levels.columns] });
}

function lookedUp(codes: View, levels: View, places: ArrayLike<number>, stride: number, blockRows: number): View {
  return derived('lookedUp', codes, { levels, places: valuesView(Float32Array.from(places)), stride, blockRows });
}

function withScales(levels: View, scales: View, offsets: View | undefined, geometry: Geometry, width: number): View {
  const { shape, groups, isOneRow, isTransposed } = geometry;
  const positions = isTransposed || groups === 0 ? 1 : product(shape.slice(isOneRow ? 1 : 2));
  const size = levels.columns / positions / Math.max(1, groups);
  const perRow = Math.max(1, groups) * width * positions;
  const tables = { scales: reshaped(scales, perRow), offsets: offsets && reshaped(offsets, perRow) };
  const blockRows = groups === 0 ? levels.rows : 1;
  if (width === 1 && positions === 1) return derived('scaled', levels, { ...tables, block: [blockRows, size] });
  const placeOf = (column: number) => Math.floor(column / positions / size) * width * positions + (column % positions);
  const places = Float32Array.from({ length: levels.columns }, (_, column) => placeOf(column));
  return width > 1
    ? lookedUp(levels, tables.scales, places, positions, blockRows)
    : derived('gathered', levels, { ...tables, places: valuesView(places), blockRows });
}

function withFactors(pile: Pile, path: string, matrix: View, rows: number, isTurned: boolean): View {
  if (!pile.tensors.has(`${path}.svd_up`)) return matrix;
  const factors = [pile.need(`${path}.svd_up`), pile.need(`${path}.svd_down`)] as const;
  const [up, down] = factors.map((factor) => (isTurned ? transposed(numbersOf(factor)) : numbersOf(factor))) as [
    View,
    View,
  ];
  if (up.rows !== rows || up.columns !== down.rows || up.rows * down.columns !== sizeOf(matrix))
    throw mismatch(factors[0], `factors of a matrix of ${rows} rows`);
  return derived('lowRank', reshaped(matrix, down.columns), { up, down, factor: 1 });
}

/** Three axes of scales may be a matrix's groups or a 1-D kernel's, and a product's layout flattens any kernel. */
function kindOf(
  pile: Pile,
  weight: StoredTensor,
  scale: StoredTensor,
  hasConvs: boolean,
  settings: ModuleSettings,
): LayerKind {
  const [asMatrix, asKernel] = [2, 4].map((rank) => pile.modules.describe(weight.name, rank).kind);
  const matrix = asMatrix === 'embedding' ? asMatrix : 'linear';
  const kernel = asKernel === 'convTranspose' ? asKernel : 'conv';
  if (weight.originalShape) return weight.originalShape.length > 2 ? kernel : matrix;
  if (scale.shape.length > 3) return kernel;
  if (!hasConvs || asKernel !== kernel) return matrix;
  const isFlattened = settings.use_quantized_matmul_conv && scale.shape.length === 2 && scale.shape[0] === 1;
  if (isFlattened)
    return settings.use_quantized_matmul && asMatrix === 'linear' && !/conv\w*\.weight$/.test(weight.name)
      ? matrix
      : kernel;
  return scale.shape.length === 3 && asMatrix === undefined ? kernel : matrix;
}

function decode(pile: Pile, path: string, config: SdnqConfig): Weight {
  const name = `${path}.weight`;
  const [weight, scale] = [pile.need(name), pile.tensors.get(`${path}.scale`) as StoredTensor];
  const settings = settingsFor(config, pile.modules.spellingsOf(name));
  const kind = kindOf(pile, weight, scale, config.quant_conv, settings);
  const dtype = dtypeOf(settings.weights_dtype);
  const geometry = geometryOf(pile, path, settings, kind, weight, scale);
  const { shape, groups, isOneRow, isTransposed } = geometry;
  const rows = isOneRow ? 1 : (shape[0] as number);
  const codes = levelsOf(weight, dtype, config);
  const width = settings.use_codebook ? levelCount(dtype) : 1;
  const scales = tableOf(pile, path, 'scale', settings, config);
  const offsets =
    hasOffset(dtype.format) && width === 1 ? tableOf(pile, path, 'zero_point', settings, config) : undefined;
  const channels = shape[isOneRow ? 0 : 1] as number;
  const isSound =
    [...shape, groups, channels / (groups || 1)].every(Number.isInteger) &&
    product(shape) === sizeOf(codes) &&
    sizeOf(offsets ?? scales) === sizeOf(scales);
  if (!isSound || sizeOf(codes) === 0)
    throw mismatch(weight, `${dtype.name} codes that fit its scale of [${scale.shape}]`);

  const levels = isTransposed ? transposed(reshaped(codes, rows)) : reshaped(codes, sizeOf(codes) / rows);
  let values = withFactors(
    pile,
    path,
    withScales(levels, scales, offsets, geometry, width),
    shape[0] as number,
    usesMatmul(settings, kind, shape),
  );
  const size = settings.use_hadamard ? hadamardSize(shape[1] as number, settings.hadamard_group_size) : 0;
  if (size > 0 && isOlderThan(config, '0.2.2'))
    throw modelError(`${pile.location}: Hadamard rotation by an sdnq before 0.2.2 is not supported.`);
  if (size > 0) values = derived('rotated', values, { size });
  return weightOf(name, shape, values, pile.type);
}

export const sdnq: Scheme = (pile) => {
  const config = parseSdnqConfig(pile.settings, pile.location);
  // Some norms have a parameter named scale too, beside a weight that is a plain vector.
  const isQuantized = (weight: StoredTensor | undefined) =>
    weight && (weight.shape.length > 1 || !isPlainFloat(weight.type));
  const paths = pile.namesEnding('.scale').filter((path) => isQuantized(pile.tensors.get(`${path}.weight`)));
  return paths.map((path) => decode(pile, path, config));
};
