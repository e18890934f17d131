// What a target hands to the engine: every byte's place, known before one weight is encoded.
import type { View } from '../checkpoint/view.ts';
import type { TypeName } from '../codecs/types.ts';

/** One f32 for each column of each of a tensor's matrices: in a file, or for a single matrix given outright. */
export type Importance = { location: string; offset: number } | { values: Float32Array };

export interface PlannedTensor {
  name: string;
  shape: number[];
  /** Outputs that share a view object share its reads. */
  view: View;
  type: TypeName;
  /** The type that was wanted, when the tensor's width ruled it out. */
  fallbackFrom?: TypeName | undefined;
  importance?: Importance | undefined;
  /** Index into the output's files. */
  file: number;
  offset: number;
  bytes: number;
}

export interface PlannedFile {
  path: string;
  size: number;
  /** Its first bytes. What neither these nor a tensor cover is zero. */
  header: Uint8Array;
}

/** All that one target writes. */
export interface OutputPlan {
  target: string;
  /** The output's name before any split numbers. It is what a run locks. */
  path: string;
  files: PlannedFile[];
  tensors: PlannedTensor[];
}
