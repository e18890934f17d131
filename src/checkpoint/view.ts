import { hasKernels, isPlainFloat, type TypeName } from '../codecs/types.ts';
import type { StoredTensor } from '../formats/stored-tensor.ts';
import { modelError } from '../runtime/errors.ts';
import { product } from '../runtime/sizes.ts';

/** Rows as they lie in a file. */
export interface StoredView {
  kind: 'stored';
  rows: number;
  columns: number;
  location: string;
  offset: number;
  type: TypeName;
}

/** A recipe for getting any run of a matrix's rows as floats. It is plain data, so a worker can be sent it. */
export type View =
  | StoredView
  | { kind: 'values'; rows: 1; columns: number; values: Float32Array }
  | { kind: 'transposed'; rows: number; columns: number; of: StoredView }
  /** In each group of rows, the first half and the second half take turns. */
  | { kind: 'interleaved'; rows: number; columns: number; of: View; group: number };

/** A tensor as rows of its last axis. A vector may instead be read as a column, to reorder its values. */
export function storedView({ shape, file, offset, type }: StoredTensor, columns = shape.at(-1) ?? 1): StoredView {
  return { kind: 'stored', rows: columns && product(shape) / columns, columns, location: file.location, offset, type };
}

/** Like `storedView`, for a tensor that must be decoded. */
export function floatView(tensor: StoredTensor, columns?: number): StoredView {
  if (!hasKernels(tensor.type)) {
    throw modelError(
      `${tensor.file.location}: tensor ${tensor.name} is ${tensor.type}, which cannot be decoded. ` +
        'Start from the F32, F16 or BF16 model.',
    );
  }
  return storedView(tensor, columns);
}

export function valuesView(values: Float32Array): View {
  return { kind: 'values', rows: 1, columns: values.length, values };
}

export function transposed(of: StoredView): View {
  if (!isPlainFloat(of.type)) throw modelError(`${of.location}: a ${of.type} tensor cannot be transposed.`);
  return { kind: 'transposed', rows: of.columns, columns: of.rows, of };
}

export function interleaved(of: View, group: number): View {
  return { kind: 'interleaved', rows: of.rows, columns: of.columns, of, group };
}

/** The stored rows behind a view, if it has any. */
export function originOf(view: View): StoredView | undefined {
  if (view.kind === 'values') return undefined;
  return view.kind === 'stored' ? view : originOf(view.of);
}
