// All that a back end must be able to do. Each exists twice: in kernels/matrix/ and in gpu/.
import type { View } from '../checkpoint/view.ts';
import type { Matrix } from './matrix.ts';

export const ACTIVATIONS = { silu: 0, gelu: 1, cap: 2 } as const;

/** The floats of one row of `score`'s result: the largest logit, its token, and the three numbers below. */
export const SCORE_FLOATS = 5;

/**
 * Each runs once for every row of its first matrix. Another matrix with fewer rows repeats, and must lie in another
 * block than the one that is written. Tokens and row numbers travel as floats.
 */
export interface RowPrimitives {
  /** out = factor * x, plus what it held if `keeps`. */
  add: [matrices: [out: Matrix, x: Matrix], numbers: [keeps: number, factor: number]];
  /** out = x * x if `squares`, or else out * x. */
  times: [matrices: [out: Matrix, x: Matrix], numbers: [squares: number]];
  /** Multiplies each row by the first number in its row of `factors`. */
  weigh: [matrices: [x: Matrix, factors: Matrix], numbers: []];
  /** An RMS norm, or a layer norm if it `centres`. */
  normalize: [matrices: [out: Matrix, x: Matrix, gain: Matrix], numbers: [epsilon: number, centres: number]];
  /** Turns `pairs` pairs in each head. `turns` holds a cosine and a sine for each. */
  rotate: [matrices: [x: Matrix, turns: Matrix], numbers: [headSize: number, pairs: number, adjacent: number]];
  /** Rows repeat every `queries`, which are the last of the keys. Each sees the `window` keys up to its own. */
  softmax: [matrices: [scores: Matrix], numbers: [scale: number, queries: number, window: number]];
  /** `cap` is limit * tanh(x / limit). */
  activate: [matrices: [x: Matrix], numbers: [kind: number, limit: number]];
  /** Each of these three turns the gradient of a primitive's result into that of its input, in place. */
  unnormalize: [matrices: [gradient: Matrix, x: Matrix, gain: Matrix], numbers: [epsilon: number, centres: number]];
  unactivate: [matrices: [gradient: Matrix, x: Matrix], numbers: [kind: number]];
  unsoftmax: [matrices: [gradient: Matrix, weights: Matrix], numbers: [scale: number]];
  /** Copies the row of a table that each pick names. The table is given as its first row. */
  gather: [matrices: [out: Matrix, picks: Matrix, table: Matrix], numbers: []];
  /** Adds each row, times its pick's second number, to the row of the table that the pick names. */
  scatter: [matrices: [x: Matrix, picks: Matrix, table: Matrix], numbers: []];
  /**
   * For the logits of the tokens from `first` on: the sum of e^(logit - largest); the sum of the base's such weights
   * times (base - logit); and the target's logit, or 0 if it is not among them.
   */
  score: [matrices: [logits: Matrix, base: Matrix, targets: Matrix, out: Matrix], numbers: [first: number]];
}

export type RowPrimitive = keyof RowPrimitives;

export interface ProductOptions {
  /** Add to what `out` holds. */
  adds?: boolean;
  /** The factors may be rounded to 16 bits on the way in. */
  mayRound?: boolean;
  /** Several products whose matrices lie these many floats apart. Each `b` serves `share` of them in a row. */
  batch?: { count: number; out: number; a: number; b: number; share: number };
}

/** out[i, j] is row i of `a` times row j of `b`. */
export type Product = { kind: 'multiply'; out: Matrix; a: Matrix; b: Matrix } & ProductOptions;
export type RowStep = { kind: 'rows'; name: RowPrimitive; matrices: Matrix[]; numbers: number[] };
/** Decodes a view into a matrix that has no gaps. */
export type Load = { kind: 'load'; out: Matrix; view: View };
export type Step = Product | RowStep | Load;

export const SINGLE = { count: 1, out: 0, a: 0, b: 0, share: 1 };
