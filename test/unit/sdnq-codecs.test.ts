import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { GroupCodec } from '../../src/codecs/groups.ts';
import { Kernels } from '../../src/codecs/kernels.ts';
import { codesToValues } from '../../src/codecs/numbers.ts';
import { pack, packedBytes, runOf, unpack } from '../../src/codecs/packing.ts';
import { dtypeNames, dtypeOf } from '../../src/codecs/sdnq/dtypes.ts';
import { groupCount } from '../../src/codecs/sdnq/layout.ts';
import { editPythonJson } from '../../src/formats/python-json.ts';
import { listMatches } from '../../src/formats/sdnq-config.ts';
import { randomValues } from '../support/models.ts';
import { relativeError } from '../support/reference-decoder.ts';

const kernels = new Kernels();

function packed(packing, codes) {
  using _ = kernels.scope();
  const length = packedBytes(packing, codes.length);
  const [source, bytes, back] = [
    kernels.store(Int32Array.from(codes)),
    kernels.allocate(length),
    kernels.allocate(codes.length * 4),
  ];
  pack(kernels, packing, source, codes.length, bytes);
  unpack(kernels, packing, bytes, codes.length, back);
  return { bytes: [...kernels.bytes(bytes, length)], codes: [...kernels.integers(back, codes.length)] };
}

test('codes of every width survive packing, with no bit to spare', async () => {
  const anyCodes = fc.array(fc.nat(), { minLength: 48, maxLength: 48 });
  await fc.assert(
    fc.property(fc.integer({ min: 1, max: 16 }), anyCodes, (bits, drawn) => {
      const codes = drawn.map((code) => code % 2 ** bits);
      const result = packed({ order: 'sdnq', bits }, codes);
      expect([result.codes, result.bytes.length * 8]).toEqual([codes, 48 * bits]);
    }),
    { numRuns: 400 },
  );
});

test('six-bit codes lie where the format puts them', () => {
  expect(runOf({ order: 'sdnq', bits: 6 })).toMatchObject({ codes: 4, bytes: 3 });
  expect(packed({ order: 'sdnq', bits: 6 }, [1, 2, 3, 0b100111]).bytes).toEqual([0b10000001, 0b01000010, 0b11000011]);
});

function throughGroups(name, values, size, search) {
  using _ = kernels.scope();
  const { format } = dtypeOf(name);
  const codec = new GroupCodec(kernels, { format, storage: 'F32', search, mayNegateScale: true });
  const groups = values.length / size;
  const [source, codes, scales, offsets] = [
    kernels.store(values),
    ...[values.length, groups, groups].map((count) => kernels.allocate(4 * count)),
  ];
  codec.fit(source, groups, size, scales, offsets);
  codec.round(source, groups, size, scales, offsets, codes);
  codesToValues(kernels, format, codes, values.length);
  kernels.exports.scaleRuns(codes, values.length, size, size, scales, 0, offsets);
  return relativeError(values, kernels.floats(codes, values.length));
}

test('the search never does worse than fitting the extremes, at any type, length or shape', async () => {
  const shapes = fc.constantFrom(
    (x) => x,
    (x) => Math.abs(x) + 1,
    Math.sign,
    (x) => x ** 5,
    () => -3,
  );
  await fc.assert(
    fc.property(
      fc.constantFrom(...dtypeNames()),
      fc.integer({ min: 1, max: 300 }),
      fc.nat(),
      shapes,
      (name, size, seed, shape) => {
        const values = randomValues(4 * size, seed, 1).map(shape);
        expect(throughGroups(name, values, size, true)).toBeLessThanOrEqual(
          1.0001 * throughGroups(name, values, size, false) + 1e-6,
        );
      },
    ),
    { numRuns: 1000 },
  );
});

test.each([
  [4304, 128, 16],
  [4304, 256, 8],
  [576, 128, 3],
  [2880, 128, 20],
  [130, 64, 1],
])('%d inputs in groups of %d make %d groups', (channels, asked, groups) => {
  expect(groupCount(channels, asked)).toBe(groups);
});

test.each([
  ['.model.lay', true],
  ['mlp', true],
  ['model.layers.1.mlp.fc2.weight', true],
  ['model.layers.1.mlp.fc2', false],
  [String.raw`*(^|\.)layers\.1\.`, true],
  ['layers*', false],
])('the list entry %s matches as in sdnq', (entry, matches) => {
  expect(listMatches([entry], ['model.layers.1.mlp.fc2.weight'])).toBe(matches);
});

test('a pattern that would run for years is refused', () => {
  expect(() => listMatches(['*(a+)+b'], ['a'.repeat(200)])).toThrow(/not a regular expression that can be run/);
});

test("editing Python's JSON keeps every other number's very text", () => {
  const edited = editPythonJson('{"a": 1.0, "b": [-Infinity, NaN], "c": 9007199254740993, "d": "NaN"}', (fields) => {
    fields.e = 2;
  });
  expect(edited.replace(/\s/g, '')).toBe('{"a":1.0,"b":[-Infinity,NaN],"c":9007199254740993,"d":"NaN","e":2}');
});
