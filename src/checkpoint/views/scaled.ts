// Views that turn levels into weights with the scales of their groups.
import type { View } from '../view.ts';
import type { Read, ViewReader } from '../view-reader.ts';

export const readScaled: Read<'scaled'> = async (reader, view, start, count, out) => {
  const { of, columns, scales } = view;
  const [blockRows, blockColumns] = view.block;
  await reader.read(of, start, count, out);
  const indexOf = (row: number, column: number) =>
    Math.floor(row / blockRows) * scales.columns + Math.floor(column / blockColumns);
  const [firstRow, lastRow] = [Math.floor(start / columns), Math.floor((start + count - 1) / columns)];
  const oneRow = firstRow === lastRow;
  const low = indexOf(firstRow, oneRow ? start % columns : 0);
  const high = indexOf(lastRow, oneRow ? (start + count - 1) % columns : columns - 1);
  const tables: number[] = [];
  for (const part of [scales, view.shifts, view.offsets])
    tables.push(part ? await reader.load(part, low, high - low + 1) : 0);
  for (let at = start; at < start + count;) {
    const column = at % columns;
    const length = Math.min(start + count - at, columns - column);
    const [scale = 0, shift = 0, offset = 0] = tables.map(
      (table) => table && table + (indexOf(Math.floor(at / columns), column) - low) * 4,
    );
    const firstRun = Math.min(length, blockColumns - (column % blockColumns));
    reader.kernels.exports.scaleRuns(
      out + (at - start) * 4,
      length,
      firstRun,
      Math.min(blockColumns, length),
      scale,
      shift,
      offset,
    );
    at += length;
  }
};

interface Grouped {
  of: View;
  places: View;
  blockRows: number;
  columns: number;
}

/** Replaces each value by `combine(value, its place in the tables, the tables)`. */
async function mapByPlace(
  reader: ViewReader,
  { of, places, blockRows, columns }: Grouped,
  parts: (View | undefined)[],
  [start, count, out]: [number, number, number],
  combine: (value: number, place: number, tables: (Float32Array | undefined)[]) => number,
): Promise<void> {
  await reader.read(of, start, count, out);
  const width = parts[0]?.columns ?? 0;
  const [firstRow, rows] = [start / columns, count / columns];
  const first = Math.floor(firstRow / blockRows);
  const length = (Math.floor((firstRow + rows - 1) / blockRows) - first + 1) * width;
  const placesAt = await reader.load(places, 0, columns);
  const addresses: number[] = [];
  for (const part of parts) addresses.push(part ? await reader.load(part, first * width, length) : 0);
  const { kernels } = reader;
  const tables = addresses.map((address) => (address ? kernels.floats(address, length) : undefined));
  const [values, placeOf] = [kernels.floats(out, count), Int32Array.from(kernels.floats(placesAt, columns))];
  for (let row = 0, at = 0; row < rows; row++) {
    const base = (Math.floor((firstRow + row) / blockRows) - first) * width;
    for (let column = 0; column < columns; column++, at++)
      values[at] = combine(values[at] as number, base + (placeOf[column] as number), tables);
  }
}

export const readGathered: Read<'gathered'> = (reader, view, ...span) =>
  mapByPlace(
    reader,
    view,
    [view.scales, view.shifts, view.offsets],
    span,
    (value, place, tables) =>
      Math.fround((value - (tables[1]?.[place] ?? 0)) * (tables[0]?.[place] as number)) + (tables[2]?.[place] ?? 0),
  );

export const readLookedUp: Read<'lookedUp'> = (reader, view, ...span) =>
  mapByPlace(
    reader,
    view,
    [view.levels],
    span,
    (code, place, tables) => tables[0]?.[place + code * view.stride] as number,
  );
