import { transpose4 } from './simd';

/** Copies a patch of floats with rows and columns swapped. Widths are those of the matrices around it. */
export function transpose(
  source: usize,
  sourceWidth: usize,
  rows: usize,
  columns: usize,
  out: usize,
  outWidth: usize,
): void {
  const fullRows = rows & ~3;
  const fullColumns = columns & ~3;
  for (let column: usize = 0; column < fullColumns; column += 4) {
    for (let row: usize = 0; row < fullRows; row += 4) {
      transpose4(
        source + (row * sourceWidth + column) * 4,
        sourceWidth * 4,
        out + (column * outWidth + row) * 4,
        outWidth * 4,
      );
    }
  }
  for (let column: usize = 0; column < columns; column++) {
    for (let row: usize = column < fullColumns ? fullRows : 0; row < rows; row++) {
      store<f32>(out + (column * outWidth + row) * 4, load<f32>(source + (row * sourceWidth + column) * 4));
    }
  }
}
