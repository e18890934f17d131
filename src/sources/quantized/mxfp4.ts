import { derived, stacked, transposed } from '../../checkpoint/view.ts';
import type { StoredTensor } from '../../formats/stored-tensor.ts';
import { weightOf } from '../weight.ts';
import { fourBitFloats, scalesOf } from './fp8.ts';
import { gridOf, matricesOf, mismatch, type Scheme } from './scheme.ts';

/** GPT-OSS's experts. The plain checkpoint has each of them transposed. */
export const mxfp4: Scheme = (pile) =>
  pile.namesEnding('_blocks').map((name) => {
    const blocks = pile.need(`${name}_blocks`);
    const [experts = 0, outputs = 0, groups = 0, width] = blocks.shape;
    if (width !== 16 || blocks.bytes === 0) throw mismatch(blocks, '[experts, outputs, inputs / 32, 16] bytes');
    const scales = matricesOf(pile.need(`${name}_scales`), experts);
    const matrices = matricesOf(blocks, experts).map((matrix, expert) => {
      const [levels, scale] = [fourBitFloats(matrix, outputs), scales[expert] as StoredTensor];
      return transposed(
        derived('scaled', levels, { scales: gridOf(scale, scalesOf(scale), levels, [1, 32]), block: [1, 32] }),
      );
    });
    return { ...weightOf(name, [experts, 32 * groups, outputs], stacked(matrices), pile.type), exactType: 'MXFP4' };
  });
