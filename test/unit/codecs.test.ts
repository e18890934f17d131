import * as fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { conditionImportance } from '../../src/codecs/importance.ts';
import { Kernels } from '../../src/codecs/kernels.ts';
import { byteLength, hasKernels, isQuantized, TYPES } from '../../src/codecs/types.ts';
import { blocks } from '../../src/encoders/blocks.ts';
import { requireCloseness } from '../../src/engine/tile-check.ts';
import { randomValues } from '../support/models.ts';
import { referenceBytes, referenceDecode, relativeError } from '../support/reference-decoder.ts';

const kernels = new Kernels();

function encode(type, values, columns, importance?) {
  using _ = kernels.scope();
  const source = kernels.allocate((values.length + 3 * columns) * 4);
  const [weights, out] = [kernels.allocate(columns * 4), kernels.allocate(values.length * 4)];
  // The rows that pad a band of four may hold anything.
  kernels
    .floats(source, values.length + 3 * columns)
    .fill(Number.NaN)
    .set(values);
  if (importance) kernels.floats(weights, columns).set(importance);
  const weighted = importance && conditionImportance(kernels.floats(weights, columns));
  kernels.exports[`encode${type}`](source, values.length / columns, columns, weighted ? weights : 0, out);
  return kernels.bytes(out, byteLength(type, values.length)).slice();
}

function decode(type, bytes, count) {
  using _ = kernels.scope();
  const [source, out] = [kernels.allocate(bytes.length), kernels.allocate(count * 4)];
  kernels.bytes(source, bytes.length).set(bytes);
  kernels.exports[`decode${type}`](source, count, out);
  return kernels.floats(out, count).slice();
}

const firstDifference = (a, b) => a.findIndex((value, at) => value !== b[at] && !Object.is(value, b[at]));

/** Relative RMS error on bell-shaped weights; plain rounding to each type's grid does worse. */
const TYPICAL = {
  Q8_0: 0.0062,
  Q4_0: 0.1,
  Q4_1: 0.082,
  Q5_0: 0.05,
  Q5_1: 0.04,
  Q2_K: 0.3,
  Q3_K: 0.165,
  Q4_K: 0.08,
  Q5_K: 0.04,
  Q6_K: 0.0195,
  IQ1_S: 0.5,
  IQ1_M: 0.46,
  IQ2_XXS: 0.38,
  IQ2_XS: 0.33,
  IQ2_S: 0.29,
  IQ3_XXS: 0.22,
  IQ3_S: 0.18,
  IQ4_NL: 0.088,
  IQ4_XS: 0.088,
  TQ1_0: 0.52,
  TQ2_0: 0.52,
  MXFP4: 0.125,
  Q1_0: 0.65,
};

const SHAPES = {
  bell: (value) => value,
  positive: (value) => Math.abs(value) + 1,
  negative: (value) => -Math.abs(value) - 1,
  constant: () => 0.75,
  'negative constant': () => -0.75,
  zero: () => 0,
  sparse: (value) => (Math.abs(value) > 1.5 ? value : 0),
  signs: (value) => Math.sign(value),
  outlier: (value, at) => (at % 97 === 0 ? value * 300 : value),
  'mild outlier': (value, at) => (at % 32 === 0 ? 20 : value),
  uneven: (value, at) => value * 4 ** (((at >> 4) % 5) - 2),
};

describe.each(Object.keys(TYPES).filter((type) => hasKernels(type) && isQuantized(type)))('%s', (type) => {
  const subject = { name: 'w', type, tolerance: blocks.tolerance({ type }) };

  // The peer tests hold the other types against llama.cpp's own decoders.
  const hasReference = referenceBytes(type, 256) > 0;
  const throughType = (values, importance?) => decode(type, encode(type, values, 512, importance), values.length);

  test.runIf(hasReference)('decodes any bytes as the reference does', async () => {
    const length = byteLength(type, 256);
    await fc.assert(
      fc.property(fc.uint8Array({ minLength: length, maxLength: length }), (bytes) => {
        expect(firstDifference(decode(type, bytes, 256), referenceDecode(type, bytes))).toBe(-1);
      }),
    );
  });

  test('keeps ordinary weights close', () => {
    const values = randomValues(31 * 512);
    expect(relativeError(values, throughType(values))).toBeLessThan(TYPICAL[type]);
  });

  test.skipIf(/^(TQ|Q1|MX)/.test(type))('spends its precision on important columns', () => {
    const values = randomValues(32 * 512);
    const importance = Float32Array.from({ length: 512 }, (_, column) => (column % 13 === 0 ? 100 : 1));
    const errorWith = (given) => relativeError(values, throughType(values, given), importance);
    expect(errorWith(importance)).toBeLessThan(0.9 * errorWith(undefined));
  });

  test('passes its own tile check on awkward values and importances', async () => {
    const importances = fc.constantFrom(
      undefined,
      () => 0,
      (value) => Math.exp(6 * value),
      (value) => (value > 1.2 ? 1e20 : 0),
    );
    await fc.assert(
      fc.property(
        fc.constantFrom(...Object.keys(SHAPES)),
        fc.integer({ min: -30, max: 3 }),
        fc.nat(),
        importances,
        (shape, power, seed, importance) => {
          const values = randomValues(5 * 512, seed, 1).map((value, at) => SHAPES[shape](value, at) * 2 ** power);
          const decoded = throughType(values, importance && randomValues(512, seed + 1, 1).map(importance));
          const energy = values.reduce((total, value) => total + value ** 2, 0);
          const error = values.reduce((total, value, at) => total + (value - decoded[at]) ** 2, 0);
          const tolerance = blocks.tolerance({ type, importance });
          expect(() => requireCloseness({ ...subject, tolerance }, 0, values.length, { energy, error })).not.toThrow();
        },
      ),
      { numRuns: 400 },
    );
  });

  test('fails the tile check when it comes back as zeros', () => {
    expect(() => requireCloseness(subject, 8, 256, { energy: 0.1, error: 0.1 })).toThrow(/w, from row 8/);
  });

  test('encodes a row the same whatever rows are beside it', () => {
    const values = randomValues(7 * 256);
    const alone = Array.from({ length: 7 }, (_, row) => encode(type, values.subarray(row * 256, (row + 1) * 256), 256));
    expect(Buffer.concat(alone).equals(encode(type, values, 256))).toBe(true);
  });
});

test.each([
  ['TQ1_0', [-1, 0, 0, 1]],
  ['TQ2_0', [-1, 0, 0, 0, 0, 1]],
  ['Q1_0', [-1, 1]],
  ['MXFP4', [0, 0.5, -1, 1.5, 2, -3, 4, -6]],
  ['MXFP4', [0, 0.5, -1, 1.5]],
])('%s holds a model that was trained in it exactly', async (type, levels) => {
  const picks = fc.array(fc.constantFrom(...levels), { minLength: 256, maxLength: 256 });
  await fc.assert(
    fc.property(picks, fc.integer({ min: -12, max: 4 }), (picked, power) => {
      const values = Float32Array.from(picked, (level) => level * 2 ** power);
      expect(firstDifference(decode(type, encode(type, values, 256), 256), values)).toBe(-1);
    }),
  );
});

test('Q8_0 never uses -128, even where its scale is a coarse subnormal', () => {
  const bytes = encode('Q8_0', randomValues(4096, 3, 5e-6), 256);
  expect(bytes.filter((byte, at) => at % 34 >= 2 && byte === 128)).toHaveLength(0);
});

describe('floats', () => {
  const everyPattern = new Uint8Array(Uint16Array.from({ length: 65536 }, (_, bits) => bits).buffer);

  test.each(['F16', 'BF16'])('every %s value decodes exactly', (type) => {
    expect(firstDifference(decode(type, everyPattern, 65536), referenceDecode(type, everyPattern))).toBe(-1);
  });

  test('F16 rounds as the language does, at every value and every midpoint', () => {
    const finite = Float32Array.from(new Float16Array(everyPattern.buffer, 0, 0x7c00));
    const values = Float32Array.from(
      [...finite].flatMap((value, at) => [value, -(value + (finite[at + 1] ?? 65536)) / 2, value * 1.0003, 1e6 * at]),
    );
    expect(Buffer.from(Float16Array.from(values).buffer).equals(encode('F16', values, values.length))).toBe(true);
  });

  test('BF16 rounds to nearest, ties to even', () => {
    const values = Float32Array.of(1 + 2 ** -8, 1 + 3 * 2 ** -8, 1 + 2 ** -8 + 2 ** -20, -1 - 2 ** -9, 3.4e38);
    expect([...referenceDecode('BF16', encode('BF16', values, 5))]).toEqual([
      1,
      1 + 2 ** -6,
      1 + 2 ** -7,
      -1,
      Number.POSITIVE_INFINITY,
    ]);
  });
});
