import * as fs from 'node:fs';
import { join } from 'node:path';
import { beforeEach, describe, expect, test } from 'vitest';
import { gguf } from '../../src/formats/gguf/values.ts';
import { quantize } from '../../src/index.ts';
import { digest, scratch } from '../support/files.ts';
import { ggufBytes, legacyImatrix } from '../support/gguf-files.ts';
import { randomValues, writeLlama } from '../support/models.ts';
import { convert, openGguf } from '../support/outputs.ts';
import { relativeError } from '../support/reference-decoder.ts';

const DOWN = 'blk.0.ffn_down.weight';
let source: string;
let original: Float32Array;

beforeEach(() => {
  source = join(scratch(), 'tiny');
  original = writeLlama(source, { config: { intermediate_size: 288 } })['model.layers.0.mlp.down_proj.weight'].values;
});

function saved(bytes, name) {
  const path = join(scratch(), name);
  fs.writeFileSync(path, bytes);
  return path;
}

test('a dry run writes nothing, and foretells types, fallbacks and the exact size', async () => {
  const output = join(scratch(), 'new', 'out.gguf');
  const plan = await quantize({ source, to: 'Q4_K', output, dryRun: true });
  expect(fs.existsSync(join(output, '..'))).toBe(false);
  expect(plan.outputs[0].tensors.find(({ name }) => name === DOWN)).toMatchObject({
    type: 'Q5_0',
    fallbackFrom: 'Q4_K',
  });
  expect(plan.notices[0]).toMatch(/1 tensor 288 wide: Q4_K to Q5_0/);
  await quantize({ source, to: 'q4_k_m', output });
  expect(fs.statSync(output).size).toBe(plan.outputs[0].bytes);
  expect((await openGguf(output)).types).toEqual(
    Object.fromEntries(plan.outputs[0].tensors.map(({ name, type }) => [name, type])),
  );
  await expect(convert(source, { to: 'q4_k_m', strict: true })).rejects.toThrow(/fall back.*drop --strict/);
});

test('the reported error is the one in the file', async () => {
  const { path, result } = await convert(source, { to: 'q4_1' });
  const reported = result.outputs[0].tensors.find(({ name }) => name === DOWN).error;
  expect(reported).toBeCloseTo(relativeError(original, (await openGguf(path)).valuesOf(DOWN)), 5);
});

test("the head is kept closest where the last norm's gain is largest", async () => {
  const gains = Float32Array.from({ length: 256 }, (_, column) => (column % 16 === 0 ? 20 : 1));
  const tensors = writeLlama(source, { edit: (all) => all['model.norm.weight'].values.set(gains) });
  const decoded = (await openGguf((await convert(source, { to: 'q6_k' })).path)).valuesOf('output.weight');
  const head = tensors['lm_head.weight'].values;
  expect(
    relativeError(
      head,
      decoded,
      gains.map((gain) => gain ** 2),
    ),
  ).toBeLessThan(0.5 * relativeError(head, decoded));
});

test('several targets at once equal one at a time', async () => {
  const output = join(scratch(), 'all');
  await quantize({ source, to: 'q4_k_m,q6_k, F16', output });
  expect(fs.readdirSync(output).sort()).toEqual(['tiny-972K-F16.gguf', 'tiny-972K-Q4_K_M.gguf', 'tiny-972K-Q6_K.gguf']);
  for (const to of ['Q4_K_M', 'Q6_K', 'F16'])
    expect(digest(join(output, `tiny-972K-${to}.gguf`))).toBe(digest((await convert(source, { to })).path));
});

describe('splits', () => {
  test('stay under the limit with headers counted, and as a source give the bytes of a direct run', async () => {
    const { files } = (await convert(source, { to: 'f32', maxShardSize: '700kB' })).result.outputs[0];
    expect(files.length).toBeGreaterThan(4);
    for (const { path } of files) expect(fs.statSync(path).size).toBeLessThanOrEqual(700_000);
    expect(digest((await convert(files[2].path, { to: 'q5_k_m' })).path)).toBe(
      digest((await convert(source, { to: 'q5_k_m' })).path),
    );
    fs.rmSync(files[1].path);
    await expect(convert(files[0].path)).rejects.toThrow(/lacks out-00002-of/);
  });

  test('a limit below one tensor is refused with the least that would do', async () => {
    await expect(convert(source, { maxShardSize: 50_000 })).rejects.toThrow(
      /ffn_down.weight cannot be split and needs a file of 78\d{3}/,
    );
  });

  test('parts joined with cat, or renamed, are refused', async () => {
    const { files } = (await convert(source, { maxShardSize: '600kB' })).result.outputs[0];
    const parts = files.map(({ path }) => fs.readFileSync(path));
    await expect(convert(saved(Buffer.concat(parts), 'joined.gguf'))).rejects.toThrow(/joined with cat/);
    await expect(convert(saved(parts[0], 'first.gguf'))).rejects.toThrow(
      /part 1 of 2, but by its name it is part 1 of 1/,
    );
  });
});

test('a quantized source needs consent, and tensors that keep their type keep their bytes', async () => {
  const { path } = await convert(source, { to: 'q8_0' });
  await expect(convert(path, { to: 'q4_k_m' })).rejects.toThrow(/already quantized \(Q8_0\).*--allow-requantize/);
  const again = await convert(path, { to: 'q6_k', allowRequantize: true });
  expect(again.notices).toMatch(/already quantized/);
  const [before, after] = [await openGguf(path), await openGguf(again.path)];
  expect(after.bytesOf(DOWN).equals(before.bytesOf(DOWN))).toBe(true);
  expect((await openGguf((await convert(path, { to: 'f32' })).path)).valuesOf(DOWN)).toEqual(before.valuesOf(DOWN));
});

describe('an importance matrix', () => {
  const importance = Float32Array.from({ length: 288 }, (_, column) => (column % 11 === 0 ? 200 : 1));
  const asGguf = (name, values) =>
    ggufBytes({ 'general.type': gguf.string('imatrix') }, { [`${name}.in_sum2`]: { shape: [values.length], values } });
  const withMatrix = (bytes, from = source) => convert(from, { to: 'q4_1', imatrix: saved(bytes, 'imatrix') });

  test('lowers the weighted error alike in both forms, and leaves no folder names in the file', async () => {
    const plain = await openGguf((await convert(source, { to: 'q4_1' })).path);
    const modern = await openGguf((await withMatrix(asGguf(DOWN, importance))).path);
    const legacy = await openGguf((await withMatrix(legacyImatrix({ [DOWN]: importance }))).path);
    expect(relativeError(original, modern.valuesOf(DOWN), importance)).toBeLessThan(
      0.7 * relativeError(original, plain.valuesOf(DOWN), importance),
    );
    expect(legacy.valuesOf(DOWN)).toEqual(modern.valuesOf(DOWN));
    expect(legacy.metadata).toMatchObject({
      'quantize.imatrix.file': 'imatrix',
      'quantize.imatrix.dataset': 'text.txt',
      'quantize.imatrix.chunks_count': 7,
    });
  });

  test('gives each expert its own weights, and an unseen one none', async () => {
    const name = 'blk.0.ffn_up_exps.weight';
    const values = randomValues(2 * 6 * 288);
    const model = saved(
      ggufBytes({ 'general.architecture': gguf.string('unheard-of') }, { [name]: { shape: [2, 6, 288], values } }),
      'moe.gguf',
    );
    const weighted = await withMatrix(
      asGguf(name, Float32Array.from([...new Float32Array(288), ...importance])),
      model,
    );
    expect(weighted.notices).toMatch(/never reached 1 of 2/);
    const [ours, plain] = await Promise.all(
      [weighted, await convert(model, { to: 'q4_1' })].map(async ({ path }) => (await openGguf(path)).valuesOf(name)),
    );
    expect(ours.subarray(0, 6 * 288)).toEqual(plain.subarray(0, 6 * 288));
    const secondError = (decoded) => relativeError(values.subarray(6 * 288), decoded.subarray(6 * 288), importance);
    expect(secondError(ours)).toBeLessThan(0.7 * secondError(plain));
  });

  test.each([
    [asGguf(DOWN, importance.slice(0, 256)), /256 values for blk.0.ffn_down.weight, which needs 288/],
    [asGguf('blk.9.other.weight', importance), /names none of this model's tensors/],
    [asGguf(DOWN, importance.with(4, Number.NaN)), /holds NaN for column 4/],
    [Buffer.from('some calibration text'), /not an importance matrix/],
  ])('that is unsound is refused (%#)', async (bytes, message) => {
    await expect(withMatrix(bytes)).rejects.toThrow(message);
  });
});
