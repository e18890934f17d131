// GPTQ and AWQ: the same keys, all stored [in, out], with different packings.
import { z } from 'zod';
import { storedView, transposed, type View } from '../../checkpoint/view.ts';
import { type NumberFormat, tableOf, unsigned } from '../../codecs/numbers.ts';
import type { Packing } from '../../codecs/packing.ts';
import type { StoredTensor } from '../../formats/stored-tensor.ts';
import { checkShape } from '../../io/text.ts';
import { numbersOf } from '../weight.ts';
import { scaledByGroups } from './grouped.ts';
import { codesOf, eachModule, gridOf, mismatch, type Pile, type Scheme } from './scheme.ts';

const layoutName = (...supported: [string, ...string[]]) => z.string().toLowerCase().pipe(z.enum(supported)).nullish();
const groupSize = z.int().min(-1).default(128);

const gptqSchema = z.object({
  bits: z.literal([2, 3, 4, 8]),
  group_size: groupSize,
  checkpoint_format: layoutName('gptq', 'gptq_v2'),
  format: layoutName('gptq', 'gptq_v2'),
  dynamic: z.strictObject({}, 'settings that differ between modules are not supported').nullish(),
});
const awqSchema = z.object({
  bits: z.literal(4).default(4),
  group_size: groupSize,
  version: layoutName('gemm'),
  format: layoutName('gemm'),
});

function decodeAll(
  pile: Pile,
  asked: number,
  packing: Packing,
  zeroFormat: NumberFormat,
  levelsOf: (words: StoredTensor) => View,
) {
  return eachModule(pile.namesEnding('.qweight'), async (path) => {
    const [words, zeros, scales] = ['qweight', 'qzeros', 'scales'].map((key) => pile.need(`${path}.${key}`)) as [
      StoredTensor,
      StoredTensor,
      StoredTensor,
    ];
    if (words.type !== 'I32' || words.shape.length !== 2 || words.bytes === 0) throw mismatch(words, 'an I32 matrix');
    const levels = levelsOf(words);
    const block: [number, number] = [1, asked > 0 ? asked : levels.columns];
    const groups = Math.ceil(levels.columns / block[1]);
    if (String(scales.shape) !== `${groups},${levels.rows}`) throw mismatch(scales, `[${groups},${levels.rows}]`);
    const shifts = transposed(codesOf(zeros, packing, zeroFormat, groups, levels.rows));
    const grid = { scales: gridOf(scales, transposed(numbersOf(scales)), levels, block), shifts, block };
    return pile.linear(path, await scaledByGroups(levels, grid, pile.take(`${path}.g_idx`)));
  });
}

export const gptq: Scheme = (pile) => {
  const {
    bits,
    group_size: asked,
    checkpoint_format: older,
    format,
  } = checkShape(pile.settings, gptqSchema, pile.location);
  const packing: Packing = { order: 'stream', bits };
  // The first format stores each zero point less one, and 0 wraps round.
  const zeroFormat = (older ?? format) === 'gptq_v2' ? unsigned(bits) : tableOf(bits, (code) => (code + 1) % 2 ** bits);
  return decodeAll(pile, asked, packing, zeroFormat, (words) => {
    const [height = 0, outputs = 0] = words.shape;
    return codesOf(
      words,
      packing,
      unsigned(bits),
      outputs,
      (32 * height) / bits,
      transposed({ ...storedView(words), type: 'F32' }),
    );
  });
};

export const awq: Scheme = (pile) => {
  const packing: Packing = { order: 'awq', bits: 4 };
  return decodeAll(
    pile,
    checkShape(pile.settings, awqSchema, pile.location).group_size,
    packing,
    unsigned(4),
    (words) => {
      const [inputs = 0, width = 0] = words.shape;
      return transposed(codesOf(words, packing, unsigned(4), inputs, 8 * width));
    },
  );
};
