import type { TypeName } from '../codecs/types.ts';
import type { OutputPlan } from '../engine/plan.ts';
import { product, sum } from '../runtime/sizes.ts';

export interface TensorReport {
  name: string;
  /** Outermost axis first, as in PyTorch. */
  shape: number[];
  type: TypeName;
  /** The preset's type, if the tensor's width ruled it out. */
  fallbackFrom?: TypeName | undefined;
  bytes: number;
  /** RMS distance from the source, over the source's RMS. Absent until the tensor is written. */
  error?: number | undefined;
}

export interface OutputReport {
  target: string;
  /** llama.cpp is given the first. */
  files: { path: string; bytes: number }[];
  /** The exact size of all the files. */
  bytes: number;
  weights: number;
  /** Over the tensors' data, with fallbacks and unquantized tensors counted. */
  bitsPerWeight: number;
  tensors: TensorReport[];
}

export interface QuantizeResult {
  model: string;
  /** False for a plan. */
  written: boolean;
  threads: number;
  outputs: OutputReport[];
  notices: string[];
}

export function reportOutput({ target, files, tensors }: OutputPlan, errors?: number[]): OutputReport {
  const weights = sum(tensors, ({ shape }) => product(shape));
  return {
    target,
    files: files.map(({ path, size }) => ({ path, bytes: size })),
    bytes: sum(files, ({ size }) => size),
    weights,
    bitsPerWeight: (8 * sum(tensors, ({ bytes }) => bytes)) / weights,
    tensors: tensors.map(({ name, shape, type, fallbackFrom, bytes }, index) => ({
      name,
      shape,
      type,
      fallbackFrom,
      bytes,
      error: errors?.[index],
    })),
  };
}
