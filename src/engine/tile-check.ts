import type { Kernels } from '../codecs/kernels.ts';
import type { Strip, Tolerance } from '../encoders/encoder.ts';
import { modelError } from '../runtime/errors.ts';

/** Sums of squares: of the source's values, and of the decoded values' distance from them. */
export interface Distance {
  energy: number;
  error: number;
}

/** A tensor that is being checked. */
export interface Subject {
  name: string;
  type: string;
  columns: number;
  tolerance: Tolerance;
}

/**
 * Looks at each value when the fast f32 sums came out infinite or NaN. Throws at the first value that is
 * to blame; if there is none, the values were only too large to square, and exact sums are returned.
 */
function measureExactly(
  { name, columns, tolerance }: Subject,
  firstRow: number,
  original: Float32Array,
  decoded: Float32Array,
): Distance {
  const holds = (index: number) =>
    `Tensor ${name} holds ${original[index]} at row ${firstRow + Math.floor(index / columns)}, column ${index % columns}`;
  const broken = original.findIndex((value) => !Number.isFinite(value));
  if (broken >= 0) throw modelError(`${holds(broken)}. The source is damaged: fetch or save it again.`);
  const distance = { energy: 0, error: 0 };
  let largest = 0;
  for (const [index, value] of original.entries()) {
    distance.energy += value * value;
    distance.error += (value - (decoded[index] as number)) ** 2;
    if (Math.abs(value) > Math.abs(original[largest] as number)) largest = index;
  }
  if (Number.isFinite(distance.error)) return distance;
  throw modelError(`${holds(largest)}, which overflows ${tolerance.overflows}. Use bf16 or f32 for this model.`);
}

/** Stops the job if rows came back much further from their source than their type allows. */
export function requireCloseness(
  { name, type, tolerance }: Subject,
  firstRow: number,
  count: number,
  { energy, error }: Distance,
): void {
  const { relative, smallestStep } = tolerance;
  if (relative === Number.POSITIVE_INFINITY || error <= relative ** 2 * energy + count * smallestStep ** 2) return;
  const percent = (share: number) => `${(100 * share).toPrecision(3)}%`;
  throw modelError(
    `Tensor ${name}, from row ${firstRow}: as ${type} its error is ${percent(Math.sqrt(error / energy))}, ` +
      `and a sound result stays under ${percent(relative)}. Its values may not suit this type: try a wider one.`,
  );
}

export function checkStrip(
  kernels: Kernels,
  subject: Subject,
  { firstRow, rows, floats }: Strip,
  decoded: number,
): Distance {
  const count = rows * subject.columns;
  let distance = kernels.compare(floats, decoded, count);
  if (!Number.isFinite(distance.energy + distance.error)) {
    distance = measureExactly(subject, firstRow, kernels.floats(floats, count), kernels.floats(decoded, count));
  }
  requireCloseness(subject, firstRow, count, distance);
  return distance;
}
