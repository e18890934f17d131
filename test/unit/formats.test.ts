import * as fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { readGguf } from '../../src/formats/gguf/read.ts';
import { decodeValue, gguf } from '../../src/formats/gguf/values.ts';
import { layOutGguf } from '../../src/formats/gguf/write.ts';
import { readImatrix } from '../../src/formats/imatrix.ts';
import { readSafetensors } from '../../src/formats/safetensors.ts';
import { parseSentencePiece } from '../../src/formats/sentencepiece.ts';
import { BitpressError } from '../../src/index.ts';
import { parseSize } from '../../src/runtime/sizes.ts';
import { memoryFile } from '../support/files.ts';
import { ggufBytes, legacyImatrix } from '../support/gguf-files.ts';
import { randomValues, safetensors, safetensorsHeader } from '../support/models.ts';

const text = fc.string({ unit: 'binary' });

test('GGUF metadata and tensor tables survive a round trip', async () => {
  const tensor = fc.record({
    name: text,
    type: fc.constantFrom('F16', 'Q4_0', 'Q6_K'),
    shape: fc.array(fc.integer({ min: 1, max: 3 }), { maxLength: 3 }).map((outer) => [...outer, 256]),
  });
  await fc.assert(
    fc.property(
      fc.array(text),
      fc.array(fc.float({ noNaN: true })),
      fc.array(tensor),
      async (tokens, scores, tensors) => {
        const values = { tokens: ['\ufeffmark', ...tokens], scores };
        const layout = layOutGguf(
          new Map([
            ['tokens', gguf.strings(values.tokens)],
            ['scores', gguf.f32s(scores)],
          ]),
          tensors,
        );
        const read = await readGguf(memoryFile(Buffer.concat([layout.header], layout.size)));
        expect(Object.fromEntries([...read.metadata].map(([key, value]) => [key, decodeValue(value)]))).toEqual(values);
        expect(read.tensors).toMatchObject(tensors.map((entry, at) => ({ ...entry, offset: layout.offsets[at] })));
      },
    ),
  );
});

const vector = { shape: [2, 4], values: randomValues(8) };

describe.each([
  ['safetensors', safetensors({ a: vector, b: vector }), readSafetensors],
  ['GGUF', ggufBytes({ name: gguf.string('x'), list: gguf.strings(['a', 'b']) }, { a: vector, b: vector }), readGguf],
  ['imatrix', legacyImatrix({ a: vector.values, b: vector.values }), readImatrix],
  [
    'SentencePiece',
    Buffer.from('0a0a0a0161150000803f1801120218021a021800', 'hex'),
    async (file) => parseSentencePiece(await file.readAll(), 'file'),
  ],
])('a damaged %s file', (_name, sound, read) => {
  test('is read or refused with a message that names it', async () => {
    await read(memoryFile(sound));
    const edits = fc.array(fc.tuple(fc.nat(sound.length - 1), fc.nat(255)), { maxLength: 4 });
    await fc.assert(
      fc.property(edits, fc.option(fc.nat(sound.length)), async (changes, length) => {
        const bytes = Buffer.from(sound);
        for (const [at, byte] of changes) bytes[at] = byte;
        await read(memoryFile(bytes.subarray(0, length ?? bytes.length), 'the-file')).catch((error) => {
          expect(error).toBeInstanceOf(BitpressError);
          expect(error.message).toContain('file');
        });
      }),
      { numRuns: 2000 },
    );
  });
});

test.each([
  [
    'overlaps',
    { a: { dtype: 'F32', shape: [2], data_offsets: [0, 8] }, b: { dtype: 'F32', shape: [3], data_offsets: [4, 16] } },
    /tensor b starts at/,
  ],
  [
    'a shape that disagrees with its bytes',
    { a: { dtype: 'F32', shape: [5], data_offsets: [0, 16] } },
    /a needs 20 bytes as F32 \[5\], but has 16/,
  ],
  ['an unknown dtype', { a: { dtype: 'constructor', shape: [4], data_offsets: [0, 16] } }, /unknown dtype constructor/],
])('safetensors with %s is refused', async (_name, entries, message) => {
  await expect(
    readSafetensors(memoryFile(Buffer.concat([safetensorsHeader(entries), Buffer.alloc(16)]))),
  ).rejects.toThrow(message);
});

test('GB and GiB are kept apart', () => {
  expect(['5GB', '5 GiB', '1.5mb', '49G', '12', 4096].map((size) => parseSize(size, 'size'))).toEqual([
    5e9,
    5 * 2 ** 30,
    1.5e6,
    49e9,
    12,
    4096,
  ]);
  for (const size of ['', '-1GB', '4,2GB', 'lots', '0', Number.NaN])
    expect(() => parseSize(size, '--memory')).toThrow(/--memory must be a size/);
});

test('half of a surrogate pair does not shift the strings after it', () => {
  expect(decodeValue(gguf.strings(['a\ud83d', '\ude00', '', '😀é']))).toEqual(['a\ufffd', '\ufffd', '', '😀é']);
});
