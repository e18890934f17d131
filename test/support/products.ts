// Products of awkward shapes and layouts. As a script, it prints their errors and a hash of their bits.
import { createHash } from 'node:crypto';
import { columnsIn, turned } from '../../src/compute/matrix.ts';
import { withDevice } from './devices.ts';
import { randomValues } from './models.ts';
import { relativeError } from './reference-decoder.ts';

const SHAPES = [
  [1, 1, 1],
  [3, 5, 7],
  [16, 16, 256],
  [17, 130, 259],
  [132, 64, 40],
  [530, 36, 20],
  [64, 600, 300],
];

async function check(device, [rows, columns, depth], turnsA, turnsB, mayRound) {
  using _ = device.scope();
  const [a, b, before] = [
    randomValues(rows * depth, 1),
    randomValues(columns * depth, 2),
    randomValues(rows * (columns + 3), 3),
  ];
  const factor = (values, count, turns) =>
    turns ? turned(device.constant(values, count)) : device.constant(values, depth);
  const at = (values, count, turns, row, step) => values[turns ? step * count + row : row * depth + step];
  const out = device.constant(before, columns + 3);
  device.multiply(columnsIn(out, 1, columns), factor(a, rows, turnsA), factor(b, columns, turnsB), {
    adds: turnsA,
    mayRound,
  });
  const expected = before.map((value, place) => {
    const [row, column] = [Math.floor(place / (columns + 3)), (place % (columns + 3)) - 1];
    if (column < 0 || column >= columns) return value;
    let total = turnsA ? value : 0;
    for (let step = 0; step < depth; step++)
      total += at(a, rows, turnsA, row, step) * at(b, columns, turnsB, column, step);
    return total;
  });
  const found = (await device.read(out)).slice();
  return { found, error: relativeError(expected, found) };
}

const report = await withDevice(process.argv[2], 1 << 20, async (device) => {
  const [hash, errors] = [createHash('sha256'), { exact: 0, rounded: 0 }];
  for (const shape of SHAPES)
    for (let flags = 0; flags < 8; flags++) {
      const { found, error } = await check(device, shape, flags % 2 > 0, flags % 4 > 1, flags > 3);
      const kind = flags > 3 ? 'rounded' : 'exact';
      errors[kind] = Math.max(errors[kind], error);
      hash.update(found);
    }
  return { ...errors, rounds: device.backend.rounds, hash: hash.digest('hex') };
});
console.log(JSON.stringify(report));
