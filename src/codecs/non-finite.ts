import type { TypeName } from './types.ts';

/** A byte offset within a block, and the bits there that are all set in NaN and infinity only. */
type Mark = [offset: number, mask: number];

const halves = (...offsets: number[]) => offsets.map((offset): Mark => [offset, 0x7c00]);

/** Where each type keeps its floats. Most block types have one f16 scale, at their start. */
const MARKS: Partial<Record<TypeName, Mark[]>> = {
  F64: [[4, 0x7ff00000]],
  F32: [[0, 0x7f800000]],
  BF16: [[0, 0x7f80]],
  F8_E4M3: [[0, 0x7f]],
  F8_E5M2: [[0, 0x7c]],
  F8_E8M0: [[0, 0xff]],
  MXFP4: [[0, 0xff]],
  NVFP4: [],
  Q4_1: halves(0, 2),
  Q5_1: halves(0, 2),
  Q4_K: halves(0, 2),
  Q5_K: halves(0, 2),
  Q2_K: halves(80, 82),
  Q3_K: halves(108),
  Q6_K: halves(208),
  TQ1_0: halves(52),
  TQ2_0: halves(64),
  IQ1_M: [[52, 0x7000c000]],
};

export const nonFiniteMarks = (type: TypeName): Mark[] => MARKS[type] ?? (/^(F16|I?Q)/.test(type) ? halves(0) : []);
