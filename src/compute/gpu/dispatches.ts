// Steps as shaders and their arguments.
import type { Matrix } from '../matrix.ts';
import { type Product, type RowStep, SINGLE } from '../primitives.ts';
import { floatProduct, halfProduct, type MatrixUnit, tileOf } from './product-shaders.ts';
import { ROWS_ACROSS, rowShader } from './row-shaders.ts';

export interface Dispatch {
  /** The same for the same shader. */
  key: string;
  code(): string;
  matrices: Matrix[];
  /** The shader's `Call`. */
  words: Uint32Array;
  groups: [number, number, number];
}

export function productDispatch(step: Product, unit: MatrixUnit | undefined): Dispatch {
  const { out, a, b, adds = false, batch = SINGLE } = step;
  const strideOf = ({ rowStep, columnStep }: Matrix) => (columnStep === 1 ? rowStep : columnStep);
  const layoutOf = (of: Matrix, batchStep: number) => {
    const isTurned = of.columnStep !== 1;
    const sizes = [of.offset, strideOf(of), batchStep, isTurned ? of.rows : of.columns];
    return { isTurned, isAligned: sizes.every((size) => size % 4 === 0) };
  };
  const layouts = [layoutOf(a, batch.a), layoutOf(b, batch.b)] as const;
  const halves = step.mayRound ? unit : undefined;
  return {
    key: JSON.stringify([layouts, halves]),
    code: () => (halves ? halfProduct(...layouts, halves) : floatProduct(...layouts, 8)),
    matrices: [out, a, b],
    words: Uint32Array.from([
      ...[out.rows, out.columns, a.columns, Number(adds)],
      ...[out.offset, out.rowStep, batch.out, 0],
      ...[a.offset, strideOf(a), batch.a, 0],
      ...[b.offset, strideOf(b), batch.b, batch.share],
    ]),
    groups: [Math.ceil(out.columns / tileOf(halves)), Math.ceil(out.rows / tileOf(halves)), batch.count],
  };
}

export function rowDispatch({ name, matrices, numbers }: RowStep): Dispatch {
  const words = new Uint32Array(20);
  words.set(matrices.flatMap(({ offset, rows, rowStep, columns }) => [offset, rows, rowStep, columns]));
  new Float32Array(words.buffer).set(numbers, 16);
  const { rows } = matrices[0] as Matrix;
  const groups: Dispatch['groups'] = [Math.min(rows, ROWS_ACROSS), Math.ceil(rows / ROWS_ACROSS), 1];
  return { key: name, code: () => rowShader(name), matrices, words, groups };
}
