// Any encoding with error feedback. Where there are held-out tokens, each strip is also encoded plainly, and the
// result whose output is closer on those tokens is the one that is written.
import type { View } from '../checkpoint/view.ts';
import type { Kernels } from '../codecs/kernels.ts';
import { threadDevice } from '../compute/cpu/thread-device.ts';
import type { Factor } from '../methods/factor.ts';
import { feedbackFloats, roundWithFeedback } from '../methods/feedback.ts';
import { energyUnder } from '../methods/hessian.ts';
import { PANEL, type Panels } from '../methods/panels.ts';
import {
  type Encoder,
  type EncoderSetup,
  type EncodingKind,
  largestRequest,
  type Shape,
  type Solve,
  type Strip,
} from './encoder.ts';

/** What a stage has prepared for one matrix. Each pull has the matrix's shape, and counts by `drift`. */
export interface Guide {
  /** The tensor's row at which the matrix starts. */
  firstRow: number;
  factor: Factor;
  drift: number;
  pull?: View | undefined;
  heldOut?: { hessian: Panels; pull?: View | undefined } | undefined;
}

export interface Steered<Inner> {
  kind: 'steered';
  inner: Inner;
  /** Differs whenever the calibration does. */
  fingerprint: string;
  /** A plan has none. Without one, the rows are encoded plainly. */
  guide?: Guide | undefined;
}

/** How much further from its source than its type allows feedback may take a strip. Zeros must still stand out. */
export const steeredLimit = (limit: number) => Math.max(limit, Math.min(0.9, limit + 0.3));

/** Tall enough to pay for reading the factor, and short enough to give every thread a tile. */
export const tallRows = ({ rows }: Shape) => (rows >= 2048 ? PANEL : PANEL / 2);

/** Holds a part's bytes until it is known whether they are wanted. */
class HeldPart {
  readonly address: number;
  length = 0;

  constructor(kernels: Kernels, capacity: number) {
    this.address = kernels.allocate(capacity);
  }

  next(bytes: number): number {
    this.length += bytes;
    return this.address + this.length - bytes;
  }
}

function steeredEncoder<Inner>(kind: EncodingKind<Inner>, inner: Inner, guide: Guide, setup: EncoderSetup): Encoder {
  const { reader, shape, stripRows } = setup;
  const { kernels } = reader;
  const device = threadDevice(reader, feedbackFloats(stripRows, shape.columns));
  const candidate = () => {
    const parts = kind.parts(inner, shape).map((part) => new HeldPart(kernels, largestRequest(part, shape, stripRows)));
    return { parts, encoder: kind.create(inner, { ...setup, parts }) };
  };
  const [steered, plain] = [candidate(), candidate()];
  const measures = { solvedLoss: 0, heldOutLoss: 0, steeredLoss: 0, plainLoss: 0, plainEnergy: 0 };
  const limit = steeredLimit(Math.min(0.9, kind.tolerance(inner, shape).relative));
  const rotation = kind.steering?.(inner, shape)?.rotation;

  function keep({ parts }: typeof plain): void {
    for (const [at, { address, length }] of parts.entries())
      if (length > 0) kernels.copy(address, length, setup.parts[at]?.next(length) as number);
    for (const part of [...steered.parts, ...plain.parts]) part.length = 0;
  }

  const rowsOf = (view: View, { firstRow, rows }: Strip) =>
    reader.load(view, (firstRow - guide.firstRow) * shape.columns, rows * shape.columns);

  const solverFor =
    (strip: Strip): Solve =>
    async (values, rounder) => {
      using _ = kernels.scope();
      const count = strip.rows * shape.columns;
      const pull = guide.pull ? await rowsOf(guide.pull, strip) : 0;
      if (pull) kernels.exports.addScaled(pull, pull, pull, guide.drift - 1, count);
      if (pull && rotation) kernels.exports.rotateRuns(pull, count, rotation, 0);
      measures.solvedLoss += await roundWithFeedback(
        device,
        kernels,
        { factor: guide.factor, rows: strip.rows, weights: values, pull },
        rounder,
        values,
      );
    };

  /** The squared error of the output, less what no rounding changes; and the part of it that rounding alone makes. */
  async function lossOf(strip: Strip, decoded: number, { hessian, pull }: NonNullable<Guide['heldOut']>) {
    using _ = kernels.scope();
    using _device = device.scope();
    const count = strip.rows * shape.columns;
    const [errors, matrix] = [kernels.allocate(count * 4), device.allocate(strip.rows, shape.columns)];
    kernels.exports.addScaled(errors, strip.floats, decoded, -1, count);
    await device.write(matrix, kernels.floats(errors, count));
    const energy = await energyUnder(device, hessian, matrix);
    return {
      energy,
      loss: energy + (pull ? 2 * guide.drift * kernels.exports.dotOf(errors, await rowsOf(pull, strip), count) : 0),
    };
  }

  return {
    get measures() {
      return { ...measures, ...steered.encoder.measures };
    },
    async prepare(strips) {
      for (const { encoder } of [steered, plain]) await encoder.prepare?.(strips);
      keep(steered);
    },
    async encode(strip) {
      const decoded = (await steered.encoder.encodeSteered?.(strip, solverFor(strip))) as number;
      const { energy, error } = kernels.compare(strip.floats, decoded, strip.rows * shape.columns);
      const isSound = error <= limit ** 2 * energy;
      if (isSound && !guide.heldOut) {
        keep(steered);
        return decoded;
      }
      const plainly = (await plain.encoder.encode(strip)) as number;
      let wins = isSound;
      if (guide.heldOut) {
        const [ours, theirs] = [
          await lossOf(strip, decoded, guide.heldOut),
          await lossOf(strip, plainly, guide.heldOut),
        ];
        wins &&= ours.loss <= theirs.loss;
        measures.heldOutLoss += (wins ? ours : theirs).loss;
        measures.steeredLoss += ours.loss;
        measures.plainLoss += theirs.loss;
        measures.plainEnergy += theirs.energy;
      }
      keep(wins ? steered : plain);
      return wins ? decoded : plainly;
    },
  };
}

export function steeredKind<Inner>(kindOf: (inner: Inner) => EncodingKind<Inner>): EncodingKind<Steered<Inner>> {
  return {
    label: ({ inner }) => kindOf(inner).label(inner),
    parts: ({ inner }, shape) => kindOf(inner).parts(inner, shape),
    rowMultiple: ({ inner }, shape) => kindOf(inner).rowMultiple(inner, shape),
    takesWhole: ({ inner }) => kindOf(inner).takesWhole(inner),
    tallRows: (_, shape) => tallRows(shape),
    // Both encoders' buffers, the solver's, and the thread's device.
    extraMemory: ({ inner }, shape) =>
      2 * kindOf(inner).extraMemory(inner, shape) +
      36 * tallRows(shape) * shape.columns +
      4 * feedbackFloats(tallRows(shape), shape.columns),
    tolerance({ inner }, shape) {
      const own = kindOf(inner).tolerance(inner, shape);
      return { ...own, relative: steeredLimit(own.relative) };
    },
    create: ({ inner, guide }, setup) =>
      guide ? steeredEncoder(kindOf(inner), inner, guide, setup) : kindOf(inner).create(inner, setup),
  };
}
