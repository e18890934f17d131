import type { StoredArray } from '../../codecs/sdnq/arrays.ts';
import { dtypeOf } from '../../codecs/sdnq/dtypes.ts';
import type { Layout } from '../../codecs/sdnq/layout.ts';
import { byteLength, type FloatType, TYPES } from '../../codecs/types.ts';
import { SAMPLE_SIZE } from '../../methods/sample.ts';
import { MiB, product } from '../../runtime/sizes.ts';
import type { EncodingKind } from '../encoder.ts';
import { ModuleEncoder } from './module-encoder.ts';

export interface SdnqEncoding {
  kind: 'sdnq';
  layout: Layout;
  arrays: StoredArray[];
  /** What scales must be exact in to come through the loader unchanged. */
  exactIn: FloatType;
  /** False fits each group's extremes, which gives the smallest largest error. */
  search: boolean;
  svdSteps: number;
  codebookSteps: number;
}

const sharesScales = ({ groups, scaleDtype, zeroDtype }: Layout) => groups === 0 || !!scaleDtype || !!zeroDtype;

/** Twice what rounding to the group's extremes can cost when one weight holds all of its energy. */
function errorLimit({ dtype, channels, groups }: Layout): number {
  const { format } = dtypeOf(dtype);
  const spread = Math.sqrt(channels / groups);
  const coarseness =
    format.kind === 'whole'
      ? spread / 2 ** (format.bits - 2)
      : 2 ** -format.mantissaBits * (1 + (spread * 2 ** (2 - format.bias)) / format.max);
  // The last term allows for scales in 16 bits, and a result of all zeros never passes.
  return Math.min(0.999, coarseness * (format.kind === 'float' && !format.signed ? spread : 1) + spread / 128);
}

export const sdnq: EncodingKind<SdnqEncoding> = {
  label: ({ layout }) => layout.dtype,
  parts: ({ arrays }) =>
    arrays.map(({ type, shape, isShared, isTransposed }) => ({
      bytes: byteLength(type, product(shape)),
      isShared,
      transposedItemBytes: isTransposed ? TYPES[type].blockBytes : undefined,
    })),
  rowMultiple({ layout, arrays }, { rows }) {
    if (layout.svdRank > 0) return 16;
    const fillsRuns = (multiple: number) =>
      arrays.every(
        ({ packed, isShared }) => !packed || isShared || ((packed.count / rows) * multiple) % packed.run === 0,
      );
    return [1, 2, 4, 8].find(fillsRuns) ?? 16;
  },
  takesWhole: ({ layout }) => layout.svdRank > 0 || sharesScales(layout),
  steering: ({ layout }, { columns }) =>
    layout.positions === 1 && columns % 8 === 0 && dtypeOf(layout.dtype).format.bits < 16
      ? { rotation: layout.hadamardSize }
      : undefined,
  extraMemory: ({ layout }, { columns }) =>
    (layout.transposesSvd ? 8 * MiB : 0) +
    (sharesScales(layout) ? 32 * SAMPLE_SIZE : 0) +
    16 * layout.svdRank * columns +
    64 * layout.levels * layout.groups,
  // A scale that is shared with other rows can round a whole strip to zero, and be right to.
  tolerance: ({ layout, search }) => ({
    relative: sharesScales(layout) || !search ? Number.POSITIVE_INFINITY : errorLimit(layout),
    smallestStep: 1e-5,
    overflows: `${layout.dtype}'s ${layout.scaleType} scales`,
  }),
  create: (encoding, setup) => new ModuleEncoder(encoding, setup),
};
