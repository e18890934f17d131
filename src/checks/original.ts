import { isQuantized, isTypeName, TYPES } from '../codecs/types.ts';
import { steeredLimit } from '../encoders/steered.ts';
import type { Operation } from '../operations/operation.ts';
import { distances, mismatches, type TensorDistance } from './distances.ts';
import { type Fault, rowsText } from './fault.ts';
import { type Comparable, openPair } from './pairing.ts';

/** Floats may have been narrowed to 16 bits on the way. */
const FLOAT_LIMIT = 0.005;
/** One-bit codes reach about 0.6, zeros 1, and unrelated values 1.4. */
const PACKED_LIMIT = 0.9;

function limitFor({ type, isOpaque }: Comparable, hasFeedback: boolean): number {
  if (isOpaque) return 0;
  if (!isTypeName(type)) return PACKED_LIMIT;
  const limit = Math.max(FLOAT_LIMIT, TYPES[type].errorLimit ?? PACKED_LIMIT);
  return hasFeedback && isQuantized(type) ? steeredLimit(limit) : limit;
}

/** What a save may drop and lose nothing: a tied head's copy, and buffers that the loader makes again. */
const DISPENSABLE = /(^|\.)(lm_head|output)\.weight$|\.(inv_freq|position_ids|masked_bias|attn\.bias)$/;

/** Each tensor's error from the original's, and the faults among them. */
export async function againstOriginal(
  source: string,
  original: string,
  threads: number,
  operation: Operation,
): Promise<{ errors: TensorDistance[]; faults: Fault[] }> {
  const sides = await openPair(source, original, operation);
  const { onlyInB: missing, reshaped } = mismatches(...sides);
  const measured = await distances(...sides, threads, operation);
  const limitOf = (tensor: Comparable) => limitFor(tensor, sides[0].hasFeedback);
  const percent = (share: number) => `${(100 * share).toPrecision(3)}%`;
  const faults: Fault[] = [
    ...missing
      .filter((name) => !DISPENSABLE.test(name))
      .map((tensor) => ({ kind: 'original' as const, tensor, message: `The original's ${tensor} is missing.` })),
    ...reshaped.map(({ name, a, b }) => ({
      kind: 'original' as const,
      tensor: name,
      message: `Tensor ${name} is [${a}], and the original's is [${b}].`,
    })),
    ...measured
      .filter(([tensor, { worstError }]) => !(worstError <= limitOf(tensor)))
      .map(([tensor, { name, worstRows: rows, worstError }]) => ({
        kind: 'original' as const,
        tensor: name,
        rows,
        message: `Tensor ${name} is ${percent(worstError)} from the original in ${rowsText(rows)}; as ${tensor.type} it should be within ${percent(limitOf(tensor))}.`,
      })),
  ];
  return { errors: measured.map(([, distance]) => distance), faults };
}
