import { derived, type View } from '../../checkpoint/view.ts';
import type { StoredTensor } from '../../formats/stored-tensor.ts';
import { numbersOf } from '../weight.ts';
import { mismatch, valuesOf } from './scheme.ts';

interface Groups {
  scales: View;
  shifts: View | undefined;
  block: [number, number];
}

/** `(levels - shift) * scale`, by blocks unless a tensor of group numbers orders the columns otherwise. */
export async function scaledByGroups(
  levels: View,
  { scales, shifts, block }: Groups,
  order: StoredTensor | undefined,
): Promise<View> {
  const groupOf = order ? await valuesOf(order, levels.columns) : [];
  const isPlain = groupOf.includes(-1) || groupOf.every((group, column) => group === Math.floor(column / block[1]));
  if (!order || isPlain) return derived('scaled', levels, { scales, shifts, block });
  if (order.type !== 'I32' || groupOf.some((group) => group < 0 || group >= scales.columns)) {
    throw mismatch(order, `I32 group numbers below ${scales.columns}`);
  }
  return derived('gathered', levels, { scales, shifts, places: numbersOf(order), blockRows: block[0] });
}
