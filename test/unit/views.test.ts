import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { picked, transposed } from '../../src/checkpoint/view.ts';
import { ViewReader } from '../../src/checkpoint/view-reader.ts';
import { Kernels } from '../../src/codecs/kernels.ts';

const kernels = new Kernels();

/** Reads some rows of a view over a matrix whose values count up from zero, and checks each against `expected`. */
async function checkRows(rows, columns, wrap, expected, from, span) {
  const bytes = new Uint8Array(Float32Array.from({ length: rows * columns }, (_, at) => at).buffer);
  const reader = new ViewReader(kernels, (_location, offset, into) =>
    into.set(bytes.subarray(offset, offset + into.length)),
  );
  const view = wrap({ kind: 'stored', rows, columns, location: '', offset: 0, type: 'F32' });
  const first = from % view.rows;
  const count = 1 + (span % (view.rows - first));
  using _ = kernels.scope();
  const out = kernels.allocate(count * view.columns * 4);
  await reader.read(view, first * view.columns, count * view.columns, out);
  const wrong = kernels
    .floats(out, count * view.columns)
    .findIndex((value, at) => value !== expected(first + Math.floor(at / view.columns), at % view.columns));
  expect(wrong).toBe(-1);
}

const size = (max) => fc.integer({ min: 1, max });

test('any rows of a transposed view', async () => {
  await fc.assert(
    fc.property(size(70), fc.oneof(size(40), size(5000)), fc.nat(), fc.nat(), (rows, columns, from, span) =>
      checkRows(rows, columns, transposed, (row, column) => column * columns + row, from, span),
    ),
  );
});

test('any rows of a picked view', async () => {
  await fc.assert(
    fc.property(size(5), size(8), size(9), fc.nat(), fc.nat(), (heads, half, columns, from, span) => {
      const sourceRow = (row) => row - (row % (2 * half)) + (row % 2) * half + Math.floor((row % (2 * half)) / 2);
      return checkRows(
        heads * 2 * half,
        columns,
        (view) =>
          picked(
            view,
            2 * half,
            Array.from({ length: 2 * half }, (_, row) => sourceRow(row)),
          ),
        (row, column) => sourceRow(row) * columns + column,
        from,
        span,
      );
    }),
  );
});
