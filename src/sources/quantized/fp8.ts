import { z } from 'zod';
import { derived, sizeOf, stacked, type View } from '../../checkpoint/view.ts';
import { E2M1, E8M0 } from '../../codecs/numbers.ts';
import type { StoredTensor } from '../../formats/stored-tensor.ts';
import { checkShape } from '../../io/text.ts';
import { isFloat8, numbersOf, weightOf } from '../weight.ts';
import { codesOf, gridOf, matricesOf, type Scheme } from './scheme.ts';

const size = z.int().min(1);
const settingsSchema = z.object({ weight_block_size: z.tuple([size, size]).nullish() });

/** Scales stored as bytes are powers of two. */
export const scalesOf = (tensor: StoredTensor) => numbersOf(tensor, tensor.type === 'U8' ? E8M0 : undefined);

/** Two E2M1 values a byte, the first one low. */
export function fourBitFloats(tensor: StoredTensor, rows: number): View {
  return codesOf(tensor, { order: 'stream', bits: 4 }, E2M1, rows, (2 * tensor.bytes) / rows);
}

function scaledMatrix(weight: StoredTensor, scale: StoredTensor, stated: [number, number] | undefined): View {
  const isFourBit = weight.type === 'I8';
  const levels = isFourBit ? fourBitFloats(weight, weight.shape[0] ?? 1) : numbersOf(weight);
  const scales = scalesOf(scale);
  // An edge block may be partial, so a block's size cannot be told from the number of scales.
  const block: [number, number] =
    sizeOf(scales) === 1 ? [levels.rows, levels.columns] : isFourBit ? [1, 32] : (stated ?? [1, levels.columns]);
  return derived('scaled', levels, { scales: gridOf(scale, scales, levels, block), block });
}

/** Scales for blocks, rows or whole tensors. Despite its name, `weight_scale_inv` multiplies. */
export const fp8: Scheme = (pile) => {
  const block = checkShape(pile.settings, settingsSchema, pile.location).weight_block_size ?? undefined;
  const weights = [...pile.tensors.values()].filter(
    ({ name, type, shape }) => (isFloat8(type) || type === 'I8') && shape.length > 1 && !/scale(_inv)?$/.test(name),
  );
  return weights.map(({ name, shape }) => {
    const scale =
      pile.take(`${name}_scale`) ?? pile.take(name.replace(/weight$|$/, 'scale')) ?? pile.need(`${name}_scale_inv`);
    const count = shape.length > 2 ? (shape[0] as number) : 1;
    const scales = matricesOf(scale, count);
    const values = stacked(
      matricesOf(pile.need(name), count).map((matrix, at) => scaledMatrix(matrix, scales[at] as StoredTensor, block)),
    );
    return weightOf(name, shape.with(-1, values.columns), values, pile.type);
  });
};
