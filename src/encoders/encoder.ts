// What the engine asks of a number format: the shape of its parts, and strips of rows turned into them.
import type { ViewReader } from '../checkpoint/view-reader.ts';
import type { Rounder } from '../methods/feedback.ts';

export interface Shape {
  rows: number;
  columns: number;
}

/** One of the arrays that a tensor is stored as. Its bytes follow the rows, evenly. */
export interface Part {
  bytes: number;
  /** It does not follow the rows, and the first tile writes it in one piece. */
  isShared?: boolean | undefined;
  /** Set if the part is stored transposed: the size of one of its items. */
  transposedItemBytes?: number | undefined;
}

/** A few rows in the kernels' memory. Readable space follows them up to a multiple of four rows. */
export interface Strip {
  firstRow: number;
  rows: number;
  floats: number;
  /** The stored bytes, if the view is a stored one. */
  raw: number;
}

/** Takes one part's bytes in order. */
export interface PartWriter {
  /** The address at which to put the next `bytes` bytes. */
  next(bytes: number): number;
}

export interface Encoder {
  /** Runs before the first strip. Only an encoding that takes whole tensors may walk the strips here. */
  prepare?(strips: () => AsyncIterable<Strip>): Promise<void>;
  /** Returns the address of the strip as it decodes from the written bytes, unless it holds no floats. */
  encode(strip: Strip): number | undefined | Promise<number>;
  /** The same, with error feedback. */
  encodeSteered?(strip: Strip, solve: Solve): Promise<number>;
  /** Sums over the strips so far, which add up over tiles. */
  readonly measures?: Measures;
}

export type Measures = Record<string, number>;

/** Replaces a strip's values, in the basis that the encoding rounds in, by what `rounder` makes of them. */
export type Solve = (values: number, rounder: Rounder) => Promise<void>;

/** What error feedback must know of an encoding before it factorizes. */
export interface Steering {
  /** The rows are rounded after `rotateRuns` of this size, or 0. */
  rotation: number;
}

export interface EncoderSetup {
  reader: ViewReader;
  shape: Shape;
  firstRow: number;
  /** No strip has more. */
  stripRows: number;
  parts: PartWriter[];
}

/** How far a sound result can be from its source. */
export interface Tolerance {
  /** RMS error over the source's RMS. */
  relative: number;
  /** Values below this vanish in the smallest scale that can be stored. */
  smallestStep: number;
  /** What a value too large for the type overflows. */
  overflows: string;
}

export interface EncodingKind<Encoding> {
  label(encoding: Encoding): string;
  parts(encoding: Encoding, shape: Shape): Part[];
  /** Strips and tiles start at multiples of this many rows. It divides 16. */
  rowMultiple(encoding: Encoding, shape: Shape): number;
  /** Whether rows depend on each other, so that the tensor must be one tile. */
  takesWhole(encoding: Encoding): boolean;
  /** Set if tiles and strips must have this many rows, where the tensor has them. */
  tallRows?(encoding: Encoding, shape: Shape): number;
  /** Undefined if feedback cannot round it. */
  steering?(encoding: Encoding, shape: Shape): Steering | undefined;
  /** What a thread holds for it, beyond a few strips. */
  extraMemory(encoding: Encoding, shape: Shape): number;
  tolerance(encoding: Encoding, shape: Shape): Tolerance;
  create(encoding: Encoding, setup: EncoderSetup): Encoder;
}

/** The most of a part that an encoder asks room for at once. */
export function largestRequest({ bytes, isShared }: Part, { rows }: Shape, stripRows: number): number {
  return isShared ? bytes : Math.ceil((bytes / rows) * stripRows);
}
