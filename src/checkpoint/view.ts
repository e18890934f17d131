import type { NumberFormat } from '../codecs/numbers.ts';
import type { Packing } from '../codecs/packing.ts';
import { byteLength, type FloatType, type TypeName } from '../codecs/types.ts';
import type { StoredTensor } from '../formats/stored-tensor.ts';
import { product } from '../runtime/sizes.ts';

interface Variants {
  /** Numbers as they lie in a file. */
  stored: { location: string; offset: number; type: TypeName };
  values: { values: Float32Array };
  /** The same values in rows of another length. */
  reshaped: { of: View };
  /** The first columns of each row. */
  cropped: { of: View };
  transposed: { of: View };
  /** Some rows from `firstRow` on. */
  sliced: { of: View; firstRow: number };
  /** Of every `group` rows, those that `order` lists. */
  picked: { of: View; group: number; order: number[] };
  /** Views of one size, one after another. */
  stacked: { parts: View[] };
  /** Packed codes as their values. `of` holds the bytes: stored, or 32-bit words transposed. */
  codes: { of: View; packing: Packing; format: NumberFormat };
  /** `(value - shift) * scale + offset`, with one of each for every block of rows by columns. */
  scaled: { of: View; scales: View; shifts?: View | undefined; offsets?: View | undefined; block: [number, number] };
  /** Like `scaled` for groups that are not runs: `places` gives each column's place in a row of the scales. */
  gathered: {
    of: View;
    scales: View;
    shifts?: View | undefined;
    offsets?: View | undefined;
    places: View;
    blockRows: number;
  };
  /** Each code's entry in its group's table, which starts at `places` and has entries `stride` apart. */
  lookedUp: { of: View; levels: View; places: View; stride: number; blockRows: number };
  /** `of + factor * up * down`. */
  lowRank: { of: View; up: View; down: View; factor: number };
  /** Runs of `size` values times a Hadamard matrix. */
  rotated: { of: View; size: number };
  /** QuIP#'s codes, rotated back on both sides. */
  quip: { of: StoredView; bits: number; residualScale: number };
  /** Each column times its factor, or over it. */
  byColumns: { of: View; factors: View; divides: boolean };
  negatedExp: { of: View };
  rounded: { of: View; type: FloatType };
}

export type ViewKind = keyof Variants;
export type ViewOf<Kind extends ViewKind> = { kind: Kind; rows: number; columns: number } & Variants[Kind];
/** A recipe for getting any run of a matrix's values as floats. It is plain data, so a worker can be sent it. */
export type View = { [Kind in ViewKind]: ViewOf<Kind> }[ViewKind];
export type StoredView = ViewOf<'stored'>;

export const sizeOf = ({ rows, columns }: View) => rows * columns;

/** A tensor as rows of its last axis. */
export function storedView({ shape, file, offset, type }: StoredTensor): StoredView {
  return {
    kind: 'stored',
    rows: product(shape.slice(0, -1)),
    columns: shape.at(-1) ?? 1,
    location: file.location,
    offset,
    type,
  };
}

/** A tensor's bytes, one to a row. */
export function bytesView({ file, offset, bytes }: Pick<StoredTensor, 'file' | 'offset' | 'bytes'>): StoredView {
  return { kind: 'stored', rows: bytes, columns: 1, location: file.location, offset, type: 'U8' };
}

export function valuesView(values: Float32Array): View {
  return { kind: 'values', rows: 1, columns: values.length, values };
}

/** A view of the same shape as the one that it wraps. */
export function derived<Kind extends ViewKind>(kind: Kind, of: View, settings: Omit<Variants[Kind], 'of'>): View {
  return { kind, rows: of.rows, columns: of.columns, of, ...settings } as unknown as View;
}

export function reshaped(of: View, columns: number): View {
  if (columns === of.columns) return of;
  const shape = { rows: sizeOf(of) / columns, columns };
  return of.kind === 'stored' || of.kind === 'codes' ? { ...of, ...shape } : { kind: 'reshaped', of, ...shape };
}

export function cropped(of: View, columns: number): View {
  return columns === of.columns ? of : { kind: 'cropped', rows: of.rows, columns, of };
}

export function transposed(of: View): View {
  if (of.rows === 1 || of.columns === 1) return reshaped(of, of.rows);
  return of.kind === 'transposed' ? of.of : { kind: 'transposed', rows: of.columns, columns: of.rows, of };
}

export function sliced(of: View, firstRow: number, rows: number): View {
  if (rows === of.rows) return of;
  if (of.kind === 'stored') return { ...of, rows, offset: of.offset + byteLength(of.type, firstRow * of.columns) };
  const whole = of.kind === 'stacked' && rows * of.parts.length === of.rows && of.parts[firstRow / rows];
  return whole || { kind: 'sliced', rows, columns: of.columns, of, firstRow };
}

export function picked(of: View, group: number, order: number[]): View {
  return { kind: 'picked', rows: (of.rows / group) * order.length, columns: of.columns, of, group, order };
}

/** The row of its source that a picked view's row comes from. */
export const pickedRow = ({ group, order }: ViewOf<'picked'>, row: number) =>
  Math.floor(row / order.length) * group + (order[row % order.length] as number);

export function stacked(parts: View[]): View {
  const [first] = parts as [View];
  return parts.length === 1
    ? first
    : { kind: 'stacked', rows: first.rows * parts.length, columns: first.columns, parts };
}

/** A view that is good for these rows alone. Of a stack it keeps one part, so it is cheap to send. */
export function narrowed(view: View, firstRow: number, rows: number): View {
  if (view.kind !== 'stacked') return view;
  const height = view.rows / view.parts.length;
  const index = Math.floor(firstRow / height);
  const part = view.parts[index];
  if (part?.columns !== view.columns || firstRow + rows > (index + 1) * height) return view;
  return { kind: 'sliced', rows: view.rows, columns: view.columns, of: part, firstRow: -index * height };
}

/** `of * factor + offset`. */
export function affine(of: View, factor: number, offset?: number): View {
  const constant = (value: number) => valuesView(Float32Array.of(value));
  return derived('scaled', of, {
    scales: constant(factor),
    offsets: offset === undefined ? undefined : constant(offset),
    block: [of.rows, of.columns],
  });
}

/** The view and all that it is made from, the bulk of its data first. */
export function* viewsIn(view: View): Generator<View> {
  yield view;
  for (const part of Object.values(view).flat())
    if (part instanceof Object && 'rows' in part) yield* viewsIn(part as View);
}

export function originsOf(view: View): StoredView[] {
  return [...viewsIn(view)].filter((part) => part.kind === 'stored');
}

/** Any band of a transposed or QuIP# matrix takes a pass over all of it, so such views are best read in few pieces. */
export function readsWhole(view: View): boolean {
  return viewsIn(view).some(({ kind }) => kind === 'transposed' || kind === 'quip');
}
