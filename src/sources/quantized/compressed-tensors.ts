import { z } from 'zod';
import { affine, cropped, sizeOf, storedView, transposed, type View } from '../../checkpoint/view.ts';
import { offsetBinary } from '../../codecs/numbers.ts';
import { type Packing, runOf } from '../../codecs/packing.ts';
import { isPlainFloat } from '../../codecs/types.ts';
import type { StoredTensor } from '../../formats/stored-tensor.ts';
import { checkShape } from '../../io/text.ts';
import { numbersOf, type Weight } from '../weight.ts';
import { fourBitFloats, scalesOf } from './fp8.ts';
import { scaledByGroups } from './grouped.ts';
import { codesOf, eachModule, gridOf, mismatch, type Pile, type Scheme, valuesOf } from './scheme.ts';

const size = z.int().min(1);
const nothing = (what: string) => z.strictObject({}, `${what} is not supported`).nullish();
const weightsSchema = z.object({
  num_bits: size,
  group_size: z.int().nullish(),
  block_structure: z.tuple([size, size]).nullish(),
});
const settingsSchema = z.object({
  config_groups: z.record(z.string(), z.object({ weights: weightsSchema.nullish() })).nullish(),
  format: z
    .string()
    .refine((format) => !/sparse|marlin/.test(format), 'this layout is not supported')
    .nullish(),
  transform_config: nothing('a model whose weights are rotated'),
});

type Arguments = z.infer<typeof weightsSchema>;

/** Rows of 32-bit words, each holding `columns` codes and perhaps some padding. */
function unpackedRows(tensor: StoredTensor, words: View, bits: number, columns: number): View {
  const isStream = words.columns === Math.ceil((columns * bits) / 32);
  const packing: Packing = { order: isStream ? 'stream' : 'padded', bits };
  const { codes, bytes } = runOf(packing);
  const padded = (words.columns * 4 * codes) / bytes;
  if (!Number.isInteger(padded) || padded < columns)
    throw mismatch(tensor, `rows of ${columns} codes of ${bits} bits that end on a whole run`);
  return cropped(codesOf(tensor, packing, offsetBinary(bits), words.rows, padded, words), columns);
}

async function packedIntegers(pile: Pile, path: string, packed: StoredTensor, stated: Arguments[]) {
  const [, columns = 0] = await valuesOf(pile.need(`${path}.weight_shape`), 2);
  const words = storedView(packed);
  const fits = (bits: number) =>
    [Math.ceil((columns * bits) / 32), Math.ceil(columns / Math.floor(32 / bits))].includes(words.columns);
  const [bits, other] = new Set(stated.map(({ num_bits }) => num_bits).filter((width) => width <= 8 && fits(width)));
  if (!bits || other)
    throw mismatch(packed, `the width that exactly one of the config's num_bits gives to ${columns} columns`);
  const zeros = pile.take(`${path}.weight_zero_point`);
  // Zero points are packed down the columns.
  const isPacked = zeros?.type === 'I32';
  const shifts = isPacked
    ? transposed(unpackedRows(zeros, transposed({ ...storedView(zeros), type: 'F32' }), bits, words.rows))
    : zeros && numbersOf(zeros);
  return { levels: unpackedRows(packed, words, bits, columns), shifts };
}

/** The block that the config states and the scales bear out. */
function blockOf(levels: View, scales: View, stated: Arguments[]): [number, number] {
  const candidates: [number, number][] = [
    [levels.rows, levels.columns],
    ...stated.flatMap(({ block_structure: block, group_size: group }) =>
      block ? [block] : group && group > 0 ? [[1, group] as [number, number]] : [],
    ),
  ];
  const fits = ([rows, columns]: [number, number]) =>
    Math.ceil(levels.columns / columns) === scales.columns &&
    Math.ceil(levels.rows / rows) * scales.columns === sizeOf(scales);
  return candidates.find(fits) ?? [1, levels.columns];
}

async function decode(pile: Pile, path: string, stated: Arguments[]): Promise<Weight> {
  const scale = pile.need(`${path}.weight_scale`);
  const weight = pile.take(`${path}.weight_packed`) ?? pile.need(`${path}.weight`);
  if (weight.shape.length !== 2 || weight.bytes === 0) throw mismatch(weight, 'a matrix');
  const [divisor, multiplier] = [pile.take(`${path}.weight_global_scale`), pile.take(`${path}.weight_scale_2`)];
  const order = pile.take(`${path}.weight_g_idx`);
  let { levels, shifts } =
    weight.type === 'I32'
      ? await packedIntegers(pile, path, weight, stated)
      : { levels: numbersOf(weight), shifts: undefined };
  const zeros = pile.take(`${path}.weight_zero_point`);
  // A model that was saved uncompressed has its scales beside weights that need none.
  if (isPlainFloat(weight.type)) return { name: weight.name, shape: weight.shape, view: levels, type: weight.type };
  if (weight.type === 'U8') levels = fourBitFloats(weight, levels.rows);
  shifts ??= zeros && numbersOf(zeros);
  let scales = scalesOf(scale);
  const block = blockOf(levels, scales, stated);
  scales = gridOf(scale, scales, levels, block);
  if (divisor) scales = affine(scales, 1 / ((await valuesOf(divisor, 1))[0] as number));
  if (multiplier) scales = affine(scales, (await valuesOf(multiplier, 1))[0] as number);
  return pile.linear(
    path,
    await scaledByGroups(
      levels,
      { scales, shifts: shifts && gridOf(zeros ?? scale, shifts, levels, block), block },
      order,
    ),
  );
}

export const compressedTensors: Scheme = (pile) => {
  const { config_groups: groups } = checkShape(pile.settings, settingsSchema, pile.location);
  const stated = Object.values(groups ?? {}).flatMap(({ weights }) => weights ?? []);
  return eachModule(pile.namesEnding('.weight_scale'), (path) => decode(pile, path, stated));
};
