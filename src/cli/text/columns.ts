import { printable } from '../printable.ts';

/** Indented columns, the last one aligned to the right. A name cannot start a line of its own. */
export function columns(cells: string[][]): string[] {
  const rows = cells.map((row) => row.map((cell) => printable(cell).replaceAll('\n', '\\n')));
  const widths = rows.reduce<number[]>(
    (most, row) => row.map((cell, at) => Math.min(100, Math.max(cell.length, most[at] ?? 0))),
    [],
  );
  const pad = (cell: string, at: number) =>
    at === widths.length - 1 ? cell.padStart(widths[at] ?? 0) : cell.padEnd(widths[at] ?? 0);
  return rows.map((row) => `  ${row.map(pad).join('  ')}`.trimEnd());
}

export const percent = (share: number) => `${(100 * share).toPrecision(3)}%`;
