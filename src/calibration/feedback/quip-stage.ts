// Makes one of QuIP#'s modules incoherent, factorizes its Hessian in the new basis, and searches for its scale.
import { sliced } from '../../checkpoint/view.ts';
import { CODEBOOKS } from '../../codecs/quip/codebooks.ts';
import { rotateRows } from '../../codecs/quip/hadamard.ts';
import type { QuipEncoding } from '../../encoders/quip.ts';
import type { StagedMatrix } from '../../engine/staging.ts';
import { factorize, naturalOrder } from '../../methods/factor.ts';
import type { Hessian } from '../../methods/hessian.ts';
import { bandsOf, type Turn, turnHessian, turnMatrix } from '../../methods/rotation.ts';
import { modelError } from '../../runtime/errors.ts';
import { seededRandom } from '../../runtime/random.ts';
import { sum } from '../../runtime/sizes.ts';
import type { Subject, Workshop } from './rounding.ts';

/** quip-sharp's damping, as a share of the diagonal's mean. The proxy error counts it. */
const FLOOR = 0.01;
/**
 * Feedback pushes the last columns beyond the codebook's reach, and they cost most. This much more damping at two bits
 * holds it back, and so lowers the very loss that it departs from. Sweeps go without it.
 */
const RESTRAINT = 0.02;
/** Rotated rows are all alike, so a few tell the best scale. */
const SAMPLE_WEIGHTS = 1 << 17;
/** Feedback widens what is rounded, so the best gain lies below the usual one. These are shares of that. */
const [MIDDLE_GAIN, GAIN_STEP] = [0.9, 0.08];

/** Each stacked matrix's RMS, and the columns' sums of squares once each is divided by it. */
async function sizesOf(shop: Workshop, { view, name }: Subject, fused: number[]) {
  const [sizes, columns] = [[] as number[], new Float64Array(view.columns)];
  for (const [at, rows] of fused.entries()) {
    const squares = new Float64Array(view.columns);
    for await (const { band, rows: height } of bandsOf(shop, sliced(view, sum(fused.slice(0, at), Number), rows))) {
      const values = shop.kernels.floats(band, height * view.columns);
      for (let start = 0; start < values.length; start += view.columns)
        for (let column = 0; column < view.columns; column++)
          squares[column] = (squares[column] as number) + (values[start + column] as number) ** 2;
    }
    const size = Math.f16round(Math.sqrt(sum(squares, Number) / rows / view.columns));
    if (!Number.isFinite(size))
      throw modelError(
        `A matrix of ${name} holds NaN or infinity, or values too large for F16. "bitpress verify" finds damaged weights.`,
      );
    sizes.push(size);
    columns.set(columns.map((total, column) => total + (squares[column] as number) / (size ** 2 || 1)));
  }
  return { sizes, columns };
}

/** Stretches the columns whose inputs are large beside their weights. Their geometric mean is 1, to suit F16. */
function stretchesOf(diagonal: Float32Array, squares: Float64Array): Float32Array {
  const floor = 1e-4 * (sum(squares, Number) / squares.length) || 1;
  const logarithms = diagonal.map((entry, column) => Math.log(entry / ((squares[column] as number) + floor)) / 4);
  const mean = sum(logarithms, Number) / logarithms.length;
  return logarithms.map((logarithm) => Math.f16round(Math.exp(logarithm - mean)));
}

/** Where a parabola through three evenly spaced values is lowest, in steps from the middle one. */
function lowestOf([before = 0, middle = 0, after = 0]: number[]): number {
  const curve = before - 2 * middle + after;
  return curve > 0 ? Math.max(-2, Math.min(2, (before - after) / (2 * curve))) : Math.sign(before - after);
}

/** Undefined if the Hessian needs more damping. */
export async function prepareQuip(
  shop: Workshop,
  subject: Subject,
  inner: QuipEncoding,
  hessian: Hessian,
  { damping, drift }: { damping: number; drift: number },
): Promise<StagedMatrix | undefined> {
  const [{ kernels, staging, spare }, { index, view }] = [shop, subject];
  const { rows, columns } = view;
  const random = seededRandom(index + 1);
  const [inSigns, outSigns] = [columns, rows].map((length) =>
    Float32Array.from({ length }, () => (random() < 0.5 ? -1 : 1)),
  ) as [Float32Array, Float32Array];
  const { sizes, columns: squares } = await sizesOf(shop, subject, inner.fused);
  const floor = FLOOR * (sum(hessian.diagonal, Number) / columns) || 1;
  const added = hessian.diagonal.map((entry) => floor + damping * entry);
  const stretches = inner.rescales
    ? stretchesOf(
        hessian.diagonal.map((entry) => entry + floor),
        squares,
      )
    : new Float32Array(columns).fill(1);
  const restoring = inSigns.map((sign, column) => sign / (stretches[column] as number));
  const rowSizes = inner.fused.flatMap((count, at) => new Array<number>(count).fill(sizes[at] || 1));
  const turnBy =
    (factors: Float32Array): Turn =>
    (values, count) => {
      using _ = kernels.scope();
      kernels.exports.scaleColumns(values, count, factors.length, kernels.store(factors));
      rotateRows(kernels, values, count, factors.length, true);
    };
  const down = turnBy(outSigns.map((sign, row) => sign / (rowSizes[row] as number)));

  const rotated = turnHessian(shop, hessian, added, turnBy(restoring), 'rotated');
  const restraint = (RESTRAINT * sum(rotated.diagonal, Number)) / columns / 4 ** (inner.bits - 2);
  const factor = await factorize(shop, rotated, {
    order: naturalOrder(columns),
    damping: new Float32Array(columns).fill(restraint),
    name: 'quip-factor',
    spare,
  });
  if (!factor) return undefined;
  const weights = await turnMatrix(shop, view, turnBy(restoring.map((value) => 1 / value)), down, 'quip-weights');
  const pull = subject.pull && (await turnMatrix(shop, subject.pull, turnBy(restoring), down, 'quip-pull'));

  const size =
    Math.sqrt(
      sum(squares.entries(), ([column, total]) => total * (stretches[column] as number) ** 2) / rows / columns,
    ) || 1;
  const scaleAt = (steps: number) => size / (CODEBOOKS[inner.bits].usualGain * (MIDDLE_GAIN + steps * GAIN_STEP));
  const tuning = { hessian: rotated.whole, pull, drift };
  const guide = { firstRow: 0, factor, drift, pull };
  const sample = sliced(weights, 0, Math.min(rows, 16 * Math.ceil(SAMPLE_WEIGHTS / columns / 16)));
  const losses = [-1, 0, 1].map(async (steps) => {
    const trial = { ...inner, sweeps: 0, prepared: { scale: scaleAt(steps), tuning } };
    return (await staging.sample(sample, { ...subject.encoding, inner: trial, guide })).solvedLoss ?? 0;
  });
  // A lone matrix has no scale of its own in the file, so its size goes into the signs' magnitude.
  const lone = sizes.length === 1 ? sizes[0] : 1;
  const stored = Math.f16round(scaleAt(lowestOf(await Promise.all(losses))) * (lone ?? 1));
  const arrays = {
    SU: inSigns,
    SV: outSigns.map((sign) => sign * stored),
    Wscale: Float32Array.of(1),
    fuse_scales: Float32Array.from(sizes),
    scaleWH: stretches,
  };
  const prepared = {
    scale: stored / (lone ?? 1) || 1,
    tuning,
    arrays,
    judge: { hessian: hessian.panels, floor, restoring },
  };
  return { index, firstRow: 0, view: weights, encoding: { ...subject.encoding, inner: { ...inner, prepared }, guide } };
}
