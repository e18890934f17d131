import * as fs from 'node:fs';
import { dirname, join } from 'node:path';
import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { calibrate, quantize, verify } from '../../src/index.ts';
import { solve } from '../../src/targets/budget/solve.ts';
import { scratch } from '../support/files.ts';
import { readConfig } from '../support/folders.ts';
import { CALIBRATED, divergences, FEW, livelyLlama, TEXT } from '../support/lively.ts';
import { convert, openGguf } from '../support/outputs.ts';

const sized = (source, options) => convert(source, { to: 'gguf', ...CALIBRATED, ...options });

test('the solver never passes its budget, and is near the best that any choice does', () => {
  const tensor = fc.record({ size: fc.integer({ min: 8, max: 24 }), sensitivity: fc.integer({ min: 1, max: 100 }) });
  fc.assert(
    fc.property(
      fc.array(tensor, { minLength: 6, maxLength: 6 }),
      fc.integer({ min: 20, max: 60 }),
      (tensors, tenths) => {
        const options = tensors.map(({ size, sensitivity }) =>
          [2, 3, 4, 5].map((bits) => ({ bytes: size * bits, cost: sensitivity / 4 ** bits })),
        );
        const budget = (tensors.reduce((total, { size }) => total + size, 0) * tenths) / 10;
        const total = (choices, key) => choices.reduce((sum, index, at) => sum + options[at][index][key], 0);
        const all = Array.from({ length: 4 ** 6 }, (_, number) => options.map((_, at) => (number >> (2 * at)) & 3));
        const best = Math.min(
          ...all.filter((choices) => total(choices, 'bytes') <= budget).map((choices) => total(choices, 'cost')),
        );
        const chosen = solve(options, budget, 100 * budget);
        expect(total(chosen, 'bytes')).toBeLessThanOrEqual(budget);
        expect(total(chosen, 'cost')).toBeLessThan(1.35 * best);
      },
    ),
    { seed: 9, numRuns: 40 },
  );
});

test("at a preset's size it is closer than the preset, about as predicted, and its recipe replays", async () => {
  const source = livelyLlama();
  const preset = await convert(source, { to: 'q3_k_m', ...CALIBRATED });
  const size = preset.result.outputs[0].bytes;
  const { path, result } = await sized(source, { size, report: join(scratch(), 'report.html') });
  const { bytes, predictedKl } = result.outputs[0];
  expect([bytes <= size, fs.statSync(path).size > 0.99 * size]).toEqual([true, true]);
  const [fixed, chosen] = await divergences(source, preset.path, path);
  expect(chosen).toBeLessThan(0.9 * fixed);
  expect(Math.abs(Math.log2(predictedKl / chosen))).toBeLessThan(1.5);
  expect(fs.readdirSync(dirname(path))).toEqual(['out.gguf', 'out.types.txt']);

  const config = path.replace(/gguf$/, 'types.txt');
  fs.writeFileSync(
    config,
    `\ufeff${fs
      .readFileSync(config, 'utf8')
      .replace(/(\^output\\.weight\$=)\w+/, '$1f16')
      .replaceAll('\n', '\r\n')}`,
  );
  const replayed = await convert(source, { to: 'gguf', config, ...CALIBRATED, chunks: 1 });
  expect((await openGguf(replayed.path)).types).toEqual({ ...(await openGguf(path)).types, 'output.weight': 'F16' });
  fs.writeFileSync(config, '');
  await expect(convert(source, { to: 'gguf', config })).rejects.toThrow(/names no tensor's type/);
});

test('a budget that is too small names the smallest, which can then be met', async () => {
  const source = livelyLlama({ intermediate_size: 320 });
  for (const flag of ['size', 'bpw']) {
    const message = await sized(source, { [flag]: 1 }).catch((error) => error.message);
    const least = Number(/smallest that can be met is --\w+ (\d+(\.\d+)?)/.exec(message)[1]);
    const { bytes, bitsPerWeight, tensors } = (await sized(source, { [flag]: least, dryRun: true })).result.outputs[0];
    expect(flag === 'size' ? bytes : bitsPerWeight).toBeLessThanOrEqual(least);
    expect(tensors.filter(({ fallbackFrom }) => fallbackFrom)).toEqual([]);
    expect(tensors.find(({ name }) => name.includes('ffn_down')).type).toMatch(/^(IQ4_NL|Q4_0)$/);
  }
});

test('several budgets share one survey, a stated type stays, and SDNQ gets a type for each module', async () => {
  const [source, output] = [livelyLlama(), scratch()];
  const options = { source, output, ...CALIBRATED, chunks: 2 };
  const { outputs } = await quantize({ ...options, to: 'gguf', bpw: '3,4.5', tensorType: ['blk.0.attn_k=q8_0'] });
  expect(outputs.map(({ bitsPerWeight }, at) => Math.ceil((100 * bitsPerWeight) / [3, 4.5][at]))).toEqual([100, 100]);
  for (const { path } of outputs) expect((await openGguf(path)).types['blk.0.attn_k.weight']).toBe('Q8_0');

  const [folder] = (await quantize({ ...options, to: 'sdnq', size: '1.6MB', output: join(output, 'sdnq') })).outputs;
  expect(Math.ceil(folder.bytes / 16_000)).toBe(100);
  expect(Object.keys(readConfig(folder.path).quantization_config.modules_dtype_dict).length).toBeGreaterThan(1);
  expect((await verify({ source: folder.path, against: source })).faults).toEqual([]);
});

test('folded scales leave the function alone, and verify allows for them', async () => {
  const [source, hessians] = [livelyLlama(), join(scratch(), 'hessians')];
  const floats = await convert(source, { to: 'f32', foldScales: true, ...FEW });
  expect((await divergences(source, floats.path))[0]).toBeLessThan(1e-6);
  const unfolded = await convert(source, { to: 'f32' });
  const normOf = async ({ path }) => (await openGguf(path)).valuesOf('blk.0.ffn_norm.weight');
  expect(await normOf(floats)).not.toEqual(await normOf(unfolded));
  expect((await verify({ source: floats.path, against: unfolded.path })).faults).toEqual([]);

  await calibrate({ source, text: TEXT, output: hessians, ...FEW });
  const settings = { to: 'q3_k_s', calibrate: hessians, context: 64, device: 'cpu' };
  const [plain, folded] = [await convert(source, settings), await convert(source, { ...settings, foldScales: true })];
  const [before, after] = await divergences(source, plain.path, folded.path);
  expect(after).toBeLessThan(before);
  expect((await verify({ source: folded.path, against: source })).faults).toEqual([]);
});

test.each([
  [{ to: 'gguf' }, /--to gguf needs --size, --bpw, or a recipe/],
  [{ to: 'q4_k_m', size: '1GB' }, /--size chooses the types/],
  [{ to: 'gguf', size: '1GB', bpw: 3 }, /not both/],
  [{ to: 'gguf', size: '4,2GB' }, /could be one/],
  [{ to: 'gguf', bpw: 'three' }, /--bpw must be a number/],
  [{ to: 'sdnq', bpw: 4, dynamic: true, output: 'folder' }, /each chooses the types/],
])('%o is refused', async (options, message) => {
  await expect(convert(livelyLlama(), options)).rejects.toThrow(message);
});
