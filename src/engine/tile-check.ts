import { isQuantized, TYPES, type TypeName } from '../codecs/types.ts';
import { modelError } from '../runtime/errors.ts';

/** Sums of squares: of the source's values, and of the decoded values' distance from them. */
export interface Distance {
  energy: number;
  error: number;
}

/** Rows that were encoded and decoded again. */
export interface CheckedRows {
  name: string;
  type: TypeName;
  firstRow: number;
  columns: number;
}

/** Values below these vanish in a type's smallest f16 step, however well it is encoded. */
const smallestStep = (type: TypeName) => (isQuantized(type) ? 1e-6 : type === 'F32' ? 0 : 6e-8);

/**
 * Looks at each value when the fast f32 sums came out infinite or NaN. Throws at the first value that is
 * to blame; if there is none, the values were only too large to square, and exact sums are returned.
 */
export function measureExactly(rows: CheckedRows, original: Float32Array, decoded: Float32Array): Distance {
  const place = (index: number) =>
    `row ${rows.firstRow + Math.floor(index / rows.columns)}, column ${index % rows.columns}`;
  const broken = original.findIndex((value) => !Number.isFinite(value));
  if (broken >= 0) {
    throw modelError(
      `Tensor ${rows.name} holds ${original[broken]} at ${place(broken)}. The source is damaged: fetch or save it again.`,
    );
  }
  const distance = { energy: 0, error: 0 };
  let largest = 0;
  for (const [index, value] of original.entries()) {
    distance.energy += value * value;
    distance.error += (value - (decoded[index] as number)) ** 2;
    if (Math.abs(value) > Math.abs(original[largest] as number)) largest = index;
  }
  if (Number.isFinite(distance.error)) return distance;
  throw modelError(
    `Tensor ${rows.name} holds ${original[largest]} at ${place(largest)}, which overflows ${rows.type}` +
      `${isQuantized(rows.type) ? "'s F16 scales" : ''}. Use bf16 or f32 for this model.`,
  );
}

/** Stops the job if rows came back much further from their source than their type allows. */
export function requireCloseness(rows: CheckedRows, count: number, { energy, error }: Distance): void {
  const limit = TYPES[rows.type].errorLimit ?? 0;
  if (error <= limit ** 2 * energy + count * smallestStep(rows.type) ** 2) return;
  const percent = (share: number) => `${(100 * share).toPrecision(3)}%`;
  throw modelError(
    `Tensor ${rows.name}, from row ${rows.firstRow}: as ${rows.type} its error is ${percent(Math.sqrt(error / energy))}, ` +
      `and a sound result stays under ${percent(limit)}. Its values may not suit this type: try a wider one.`,
  );
}
