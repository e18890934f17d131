// Views that move values without changing them.
import { pickedRow, readsWhole, sizeOf, type View } from '../view.ts';
import type { Read } from '../view-reader.ts';

/** A transposed view reads about this many values of its source at a time. */
const PATCH_VALUES = 1 << 16;
/** Below this width, one read of whole rows beats a read for a part of each. */
const NARROW_ROW = 4096;
const BAND_VALUES = 1 << 21;

export const readTransposed: Read<'transposed'> = async (reader, { of, columns }, start, count, out) => {
  const [first, wanted] = [start / columns, count / columns];
  const whole = wanted === of.columns || of.columns <= NARROW_ROW;
  const width = whole ? of.columns : wanted;
  const height = Math.max(4, Math.floor(PATCH_VALUES / width / 4) * 4);
  const patch = reader.kernels.allocate(height * width * 4);
  for (let top = 0; top < of.rows; top += height) {
    const rows = Math.min(height, of.rows - top);
    if (whole) await reader.read(of, top * width, rows * width, patch);
    for (let row = 0; !whole && row < rows; row++)
      await reader.read(of, (top + row) * of.columns + first, width, patch + row * width * 4);
    reader.kernels.exports.transpose(patch + (whole ? first * 4 : 0), width, rows, wanted, out + top * 4, of.rows);
  }
};

export const readPicked: Read<'picked'> = async (reader, view, start, count, out) => {
  const { of, columns } = view;
  const [first, rowBytes] = [start / columns, columns * 4];
  const moves = Array.from({ length: count / columns }, (_, row) => ({
    to: row,
    from: pickedRow(view, first + row),
  })).sort((a, b) => a.from - b.from);
  // Source rows that lie next to each other or one apart are read together, and so is a band where reads are dear.
  const span = readsWhole(of) ? BAND_VALUES / columns : 0;
  for (let begin = 0, end = 1; begin < moves.length; end++) {
    const [lowest, last, next] = [moves[begin]?.from ?? 0, moves[end - 1]?.from ?? 0, moves[end]?.from];
    if (next !== undefined && (next - last <= 2 || next - lowest < span)) continue;
    using _ = reader.kernels.scope();
    const run = await reader.load(of, lowest * columns, (last - lowest + 1) * columns);
    for (const { from, to } of moves.slice(begin, end))
      reader.kernels.copy(run + (from - lowest) * rowBytes, rowBytes, out + to * rowBytes);
    begin = end;
  }
};

export const readCropped: Read<'cropped'> = async (reader, { of, columns }, start, count, out) => {
  const rows = count / columns;
  const wide = await reader.load(of, (start / columns) * of.columns, rows * of.columns);
  for (let row = 0; row < rows; row++)
    reader.kernels.copy(wide + row * of.columns * 4, columns * 4, out + row * columns * 4);
};

export const readStacked: Read<'stacked'> = async (reader, { parts }, start, count, out) => {
  const size = sizeOf(parts[0] as View);
  for (let at = start; at < start + count;) {
    const length = Math.min(start + count - at, size - (at % size));
    await reader.read(parts[Math.floor(at / size)] as View, at % size, length, out + (at - start) * 4);
    at += length;
  }
};
