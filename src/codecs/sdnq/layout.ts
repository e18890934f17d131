// The files hold no word on a module's layout: the loader works it out from the config, as is done here.
import type { ModuleSettings } from '../../formats/sdnq-config.ts';
import { product } from '../../runtime/sizes.ts';
import { hasOffset } from '../groups.ts';
import type { FloatType } from '../types.ts';
import { type Dtype, dtypeOf } from './dtypes.ts';

export type LayerKind = 'linear' | 'embedding' | 'conv' | 'convTranspose';

/** A module's weight is rows of `channels` inputs, each at `positions` places of a kernel. */
export interface Layout {
  dtype: string;
  channels: number;
  positions: number;
  /** Along the channels, at each position. 0 is one group for the whole tensor. */
  groups: number;
  /** A group's table has this many levels; 0 without a codebook. */
  levels: number;
  scaleType: FloatType;
  /** Set when scales, or zero points, are quantized in their turn. */
  scaleDtype?: string | undefined;
  zeroDtype?: string | undefined;
  codebookScales: boolean;
  svdRank: number;
  /** 0 for no rotation. */
  hadamardSize: number;
  modelType: FloatType;
  transposesWeight: boolean;
  transposesSvd: boolean;
}

/** Groups are equal and never narrower than asked. */
export function groupCount(channels: number, asked: number): number {
  const start = Math.floor(channels / asked);
  if (start <= 1 || start * asked === channels) return Math.max(1, start);
  let groups = start - 1;
  while (channels % groups !== 0) groups--;
  return groups;
}

export function hadamardSize(channels: number, asked: number): number {
  let size = 2 ** Math.ceil(Math.log2(Math.min(channels, asked)));
  while (channels % size !== 0) size /= 2;
  return size < 4 ? 0 : size;
}

/** sdnq's table of ranges is one too long for uint9 to uint15, and its loader expects that length. */
export const levelCount = ({ format: { bits } }: Dtype) => 2 ** bits + (bits > 8 && bits < 16 ? 1 : 0);

const largestOf = ({ format }: Dtype) => (format.kind === 'float' ? format.max : 2 ** format.bits - 1 - format.zero);
const named = (name: string | null) => (name === null || name === 'none' ? undefined : name);

export function scaleDtypes({ scale_dtype: scale, zero_point_dtype: zero }: ModuleSettings) {
  return { scaleDtype: named(scale), zeroDtype: named(zero ?? scale) };
}

function matmulDtype(settings: ModuleSettings, { name, format }: Dtype): Dtype {
  const usual =
    format.kind === 'whole' ? (name === 'uint8' ? name : 'int8') : format.bits < 16 ? 'float8_e4m3fn' : 'float16';
  return dtypeOf(settings.quantized_matmul_dtype ?? usual);
}

/** Whether a quantized product can use the stored codes as they are, if they are one group a row. */
export function suitsMatmul(settings: ModuleSettings): boolean {
  const dtype = dtypeOf(settings.weights_dtype);
  const product = matmulDtype(settings, dtype);
  const [{ format }, wanted] = [dtype, product.format];
  if (settings.use_codebook || named(settings.scale_dtype) || named(settings.zero_point_dtype)) return false;
  if (format.kind !== wanted.kind || format.bits > wanted.bits) return false;
  if (format.kind === 'whole') return true;
  return (
    !hasOffset(format) && !(dtype.isCustom && (format.bits >= wanted.bits || largestOf(dtype) > largestOf(product)))
  );
}

export function usesMatmul(settings: ModuleSettings, kind: LayerKind, [outputs = 0, inputs = 0]: number[]): boolean {
  const isOn =
    kind === 'linear' ? settings.use_quantized_matmul : kind === 'conv' && settings.use_quantized_matmul_conv;
  return isOn && [outputs, inputs].every((length) => length >= 32 && length % 16 === 0);
}

function groupsFor(settings: ModuleSettings, kind: LayerKind, channels: number, direct: boolean): number {
  const { bits } = dtypeOf(settings.weights_dtype).format;
  let asked = settings.group_size;
  if (asked === 0) {
    const usual =
      2 ** (bits + (kind === 'linear' ? 2 : 1)) * (settings.use_svd ? 2 : 1) * (settings.use_codebook ? 8 : 1);
    asked = direct && bits >= 6 ? -1 : usual;
  }
  return asked === -2 ? 0 : asked === -1 ? 1 : groupCount(channels, asked);
}

export function layoutOf(settings: ModuleSettings, kind: LayerKind, shape: number[], modelType: FloatType): Layout {
  const dtype = dtypeOf(settings.weights_dtype);
  // A transposed convolution is grouped along its first axis, which makes all of it one row.
  const channelAxis = kind === 'convTranspose' ? 0 : 1;
  const [channels = 1, ...kernel] = shape.slice(channelAxis);
  const matmul = usesMatmul(settings, kind, shape);
  const direct = matmul && suitsMatmul(settings);
  const groups = groupsFor(settings, kind, channels, direct);
  const transposesWeight = direct && groups <= 1 && !dtype.isCustom;
  const needsF32 =
    settings.dequantize_fp32 ||
    largestOf(dtype) > 16384 ||
    (settings.scale_dtype ?? settings.zero_point_dtype) !== null ||
    (matmul && matmulDtype(settings, dtype).format.bits === 16);
  const { scaleDtype, zeroDtype } = scaleDtypes(settings);
  return {
    dtype: dtype.name,
    channels: transposesWeight ? channels * product(kernel) : channels,
    positions: transposesWeight ? 1 : product(kernel),
    groups,
    levels: settings.use_codebook ? levelCount(dtype) : 0,
    scaleType: needsF32 ? 'F32' : modelType,
    scaleDtype,
    zeroDtype: hasOffset(dtype.format) && !settings.use_codebook ? zeroDtype : undefined,
    codebookScales: settings.use_codebook_scale,
    svdRank: settings.use_svd ? settings.svd_rank : 0,
    hadamardSize: settings.use_hadamard ? hadamardSize(channels, settings.hadamard_group_size) : 0,
    modelType,
    transposesWeight,
    transposesSvd: matmul,
  };
}
