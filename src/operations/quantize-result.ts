import type { Rounded } from '../calibration/feedback/stages.ts';
import { dataBytes, kindOf } from '../encoders/index.ts';
import type { OutputPlan } from '../engine/plan.ts';
import type { PushReport } from '../publish/upload.ts';
import { product, sum } from '../runtime/sizes.ts';

export interface TensorReport extends Rounded {
  name: string;
  /** Outermost axis first, as in PyTorch. */
  shape: number[];
  /** Such as `Q4_K`, `BF16` or `uint4`. */
  type: string;
  /** The preset's type, if the tensor's width ruled it out. */
  fallbackFrom?: string | undefined;
  bytes: number;
  /** RMS distance from the source, over the source's RMS. Absent until the tensor is written. */
  error?: number | undefined;
  /** What its type is predicted to add to the KL divergence, in nats. Present when types were chosen for a size. */
  predictedKl?: number;
}

export interface OutputReport {
  target: string;
  /** The folder, or the file's name before any split numbers. */
  path: string;
  /** The first is the one that a loader opens. */
  files: { path: string; bytes: number }[];
  /** The exact size of all the files. */
  bytes: number;
  weights: number;
  /** Over the tensors' data, with fallbacks and unquantized tensors counted. */
  bitsPerWeight: number;
  /** The KL divergence from the source that is predicted, in nats. Present when types were chosen for a size. */
  predictedKl?: number;
  tensors: TensorReport[];
}

export interface QuantizeResult {
  model: string;
  /** False for a plan. */
  written: boolean;
  threads: number;
  outputs: OutputReport[];
  /** Present after a push. */
  pushed?: PushReport;
  notices: string[];
}

export function reportOutput(
  { target, path, files, tensors: planned }: OutputPlan,
  errors?: number[],
  rounded: Record<number, Rounded> = {},
): OutputReport {
  const tensors = planned.map(
    ({ name, shape, view, encoding, fallbackFrom, predictedKl }, index): TensorReport => ({
      ...{
        name,
        shape,
        type: kindOf(encoding).label(encoding),
        fallbackFrom,
        bytes: dataBytes({ encoding, view }),
        error: errors?.[index],
      },
      ...(predictedKl !== undefined && { predictedKl }),
      ...rounded[index],
    }),
  );
  const isPredicted = tensors.some((tensor) => 'predictedKl' in tensor);
  const weights = sum(tensors, ({ shape }) => product(shape));
  return {
    target,
    path,
    files: files.map((file) => ({ path: file.path, bytes: file.size })),
    bytes: sum(files, ({ size }) => size),
    weights,
    bitsPerWeight: (8 * sum(tensors, ({ bytes }) => bytes)) / weights,
    ...(isPredicted && { predictedKl: sum(tensors, ({ predictedKl = 0 }) => predictedKl) }),
    tensors,
  };
}
