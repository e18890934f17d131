/** Some of a device's floats. Steps count floats, and one of the two is 1. */
export interface Matrix {
  /** The allocation that it lies in, by its first float in the device's stack. */
  block: number;
  offset: number;
  rows: number;
  columns: number;
  rowStep: number;
  columnStep: number;
}

export function rowsIn(of: Matrix, first: number, rows: number): Matrix {
  return { ...of, offset: of.offset + first * of.rowStep, rows };
}

export function columnsIn(of: Matrix, first: number, columns: number): Matrix {
  return { ...of, offset: of.offset + first * of.columnStep, columns };
}

export function turned(of: Matrix): Matrix {
  return { ...of, rows: of.columns, columns: of.rows, rowStep: of.columnStep, columnStep: of.rowStep };
}

/** The same floats, which must have no gaps, in rows of another length. */
export function inRowsOf(of: Matrix, columns: number): Matrix {
  return { ...of, rows: (of.rows * of.columns) / columns, columns, rowStep: columns };
}

/** `[first, length]` of each run of at most `size` in `count`. */
export function* runsOf(count: number, size: number): Generator<[number, number]> {
  for (let first = 0; first < count; first += size) yield [first, Math.min(size, count - first)];
}
