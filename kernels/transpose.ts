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

function transposeAll<Item>(source: usize, rows: usize, columns: usize, out: usize): void {
  // Sixteen rows at a time keep both sides of the copy in the cache.
  for (let top: usize = 0; top < rows; top += 16) {
    const bottom = min(rows, top + 16);
    for (let column: usize = 0; column < columns; column++) {
      for (let row = top; row < bottom; row++) {
        store<Item>(
          out + (column * rows + row) * sizeof<Item>(),
          load<Item>(source + (row * columns + column) * sizeof<Item>()),
        );
      }
    }
  }
}

/** Transposes a whole matrix whose items have 1, 2 or 4 bytes. */
export function transposeItems(source: usize, rows: usize, columns: usize, itemBytes: usize, out: usize): void {
  if (itemBytes === 1) transposeAll<u8>(source, rows, columns, out);
  else if (itemBytes === 2) transposeAll<u16>(source, rows, columns, out);
  else transpose(source, columns, rows, columns, out, rows);
}

/** Copies a patch of floats whose width 4 divides. Widths are those of the matrices around it. */
export function copyPatch(
  source: usize,
  sourceWidth: usize,
  rows: usize,
  columns: usize,
  out: usize,
  outWidth: usize,
): void {
  for (let row: usize = 0; row < rows; row++, source += sourceWidth * 4, out += outWidth * 4)
    for (let at: usize = 0; at < columns * 4; at += 16) v128.store(out + at, v128.load(source + at));
}
