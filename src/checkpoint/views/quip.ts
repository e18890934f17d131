import { TILE_ROWS } from '../../codecs/quip/codebooks.ts';
import { factorOf, hadamardMatrix, rotateRows } from '../../codecs/quip/hadamard.ts';
import { MiB } from '../../runtime/sizes.ts';
import type { Read } from '../view-reader.ts';

const isOdd = (bits: number): boolean => bits !== 0 && !isOdd(bits & (bits - 1));

/**
 * Every row depends on every code. An aligned band of a power of two rows is a small rotation of one signed sum of all
 * such bands, so the matrix is never held.
 */
export const readQuip: Read<'quip'> = async (reader, { of, rows, columns, bits, residualScale }, start, count, out) => {
  const { kernels } = reader;
  const factor = factorOf(rows) as number;
  const [run, matrix, rowBytes] = [rows / factor, hadamardMatrix(factor), (columns * bits) / 8];
  const [first, end] = [start / columns, (start + count) / columns];
  const height = Math.min(run, 2 ** Math.ceil(Math.log2(end - first)));
  const readRows = Math.ceil(MiB / rowBytes / TILE_ROWS) * TILE_ROWS;
  const [band, packed] = [kernels.allocate(height * columns * 4), kernels.allocate(readRows * rowBytes)];
  for (let top = first - (first % height); top < end; top += height) {
    kernels.floats(band, height * columns).fill(0);
    for (let row = 0; row < rows; row++) {
      if (row % readRows === 0) {
        await reader.readBytes(
          of.location,
          of.offset + row * rowBytes,
          kernels.bytes(packed, Math.min(readRows, rows - row) * rowBytes),
        );
        kernels.exports.useQuip(bits, residualScale);
      }
      const entry = (matrix[Math.floor(top / run) * factor + Math.floor(row / run)] as number) / Math.sqrt(run);
      kernels.exports.addQuipRow(
        packed,
        row % readRows,
        columns,
        isOdd((top % run) & (row % run)) ? -entry : entry,
        band + (row % height) * columns * 4,
      );
    }
    kernels.exports.mixRows(band, height, columns);
    const [from, to] = [Math.max(first, top), Math.min(end, top + height)];
    kernels.copy(band + (from - top) * columns * 4, (to - from) * columns * 4, out + (from - first) * columns * 4);
  }
  rotateRows(kernels, out, end - first, columns, false);
};
