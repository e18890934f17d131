// What a target hands to the engine: every byte's place, known before one weight is encoded.
import type { View } from '../checkpoint/view.ts';
import type { Encoding } from '../encoders/index.ts';
import type { Staging } from './staging.ts';

export interface Place {
  /** Index into the output's files. */
  file: number;
  offset: number;
}

export interface PlannedTensor {
  name: string;
  shape: number[];
  view: View;
  encoding: Encoding;
  /** Where each of the encoding's parts goes. All lie in one file. */
  places: Place[];
  /** Rows in each of its stacked matrices, if a tile must not span two. */
  matrixRows?: number | undefined;
  /** The type that was wanted, when the tensor's width ruled it out. */
  fallbackFrom?: string | undefined;
  /** What its encoding is expected to add to the KL divergence, where that was measured. */
  predictedKl?: number | undefined;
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
  /** The output's folder, or its file's name before any split numbers. It is what a run locks. */
  path: string;
  isFolder: boolean;
  /** The first is the one that a loader opens, so it gets its name last. */
  files: PlannedFile[];
  /** Files of an earlier output in the same folder that a loader would take for part of this one. */
  obsolete: string[];
  tensors: PlannedTensor[];
  /** Writes the tensors whose encodings are steered, once all the others are in. */
  stages?: ((staging: Staging) => Promise<void>) | undefined;
}
