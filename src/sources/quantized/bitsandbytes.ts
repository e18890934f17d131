import { z } from 'zod';
import { affine, derived, reshaped, type View } from '../../checkpoint/view.ts';
import type { NumberFormat } from '../../codecs/numbers.ts';
import type { StoredTensor } from '../../formats/stored-tensor.ts';
import { checkShape, parseJson } from '../../io/text.ts';
import { floatTypeNamed, numbersOf, type Weight } from '../weight.ts';
import { bytesOf, codesOf, eachModule, gridOf, mismatch, type Pile, type Scheme, valuesOf } from './scheme.ts';

const STATE = /\.weight\.quant_state\.bitsandbytes__(nf4|fp4)$/;
const size = z.int().min(1);
const stateSchema = z.object({
  shape: z.tuple([size, size]),
  dtype: z.string(),
  blocksize: size,
  nested_blocksize: size.optional(),
  nested_offset: z.number().default(0),
});

async function tableIn(tensor: StoredTensor, bits: number): Promise<NumberFormat> {
  return { kind: 'table', bits, values: Float32Array.from(await valuesOf(tensor, 2 ** bits)) };
}

/** Blocks run over the flattened tensor, so it is decoded as a single row. */
function scaledInBlocks(row: View, tensor: StoredTensor, scales: View, length: number): View {
  return derived('scaled', row, { scales: gridOf(tensor, scales, row, [1, length]), block: [1, length] });
}

async function fourBit(pile: Pile, path: string): Promise<Weight> {
  const name = `${path}.weight`;
  const record =
    pile.take(`${name}.quant_state.bitsandbytes__nf4`) ?? pile.need(`${name}.quant_state.bitsandbytes__fp4`);
  const state = checkShape(
    parseJson(new TextDecoder().decode(await bytesOf(record)), record.name),
    stateSchema,
    record.name,
  );
  const [rows, columns] = state.shape;
  const absmax = pile.need(`${name}.absmax`);
  if (absmax.type !== (state.nested_blocksize ? 'U8' : 'F32'))
    throw mismatch(absmax, state.nested_blocksize ? 'U8' : 'F32');
  let scales = numbersOf(absmax);
  if (state.nested_blocksize) {
    const levels = numbersOf(absmax, await tableIn(pile.need(`${name}.nested_quant_map`), 8));
    const outer = pile.need(`${name}.nested_absmax`);
    scales = affine(scaledInBlocks(levels, outer, numbersOf(outer), state.nested_blocksize), 1, state.nested_offset);
  }
  const levels = codesOf(
    pile.need(name),
    { order: 'highFirst', bits: 4 },
    await tableIn(pile.need(`${name}.quant_map`), 4),
    1,
    rows * columns,
  );
  const type = floatTypeNamed(state.dtype) ?? pile.type;
  return pile.linear(
    path,
    reshaped(derived('rounded', scaledInBlocks(levels, absmax, scales, state.blocksize), { type }), columns),
    type,
  );
}

async function eightBit(pile: Pile, path: string): Promise<Weight> {
  const [weight, peaks, format] = [
    pile.need(`${path}.weight`),
    pile.need(`${path}.SCB`),
    pile.take(`${path}.weight_format`),
  ];
  if (weight.type !== 'I8' || weight.shape.length !== 2) throw mismatch(weight, 'an I8 matrix');
  if (format && (await valuesOf(format))[0] !== 0)
    throw mismatch(format, 'the value 0: the old GPU tilings are not supported');
  const levels = numbersOf(weight);
  const block: [number, number] = [1, levels.columns];
  return pile.linear(
    path,
    affine(derived('scaled', levels, { scales: gridOf(peaks, numbersOf(peaks), levels, block), block }), 1 / 127),
  );
}

export const bitsandbytes: Scheme = async (pile) => [
  ...(await eachModule(pile.namesEnding(STATE), (path) => fourBit(pile, path))),
  ...(await eachModule(pile.namesEnding('.SCB'), (path) => eightBit(pile, path))),
];
