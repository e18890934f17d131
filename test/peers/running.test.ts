import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { builtInCorpus } from '../../src/calibration/text/built-in.ts';
import { textEncoder } from '../../src/calibration/text/encoder.ts';
import { readGguf } from '../../src/formats/gguf/read.ts';
import { calibrate, evaluate } from '../../src/index.ts';
import { LocalFile } from '../../src/io/local-file.ts';
import { CLI } from '../support/cli.ts';
import { scratch } from '../support/files.ts';
import { readTensors } from '../support/folders.ts';
import { writeLlama } from '../support/models.ts';
import { convert, openGguf } from '../support/outputs.ts';
import { relativeError } from '../support/reference-decoder.ts';
import { download, llama, llamaKl, withSoftwareGpu } from './peers.ts';

const TEXT = 'texts/english.txt';
const SIZE = { context: 256, chunks: 2, device: 'cpu' };

test("on a real model, eval gives llama-perplexity's figures and calibrate gives llama-imatrix's sums", async () => {
  const real = download('HuggingFaceTB/SmolLM2-135M-Instruct');
  const [floats, folder] = [(await convert(real, { to: 'bf16' })).path, scratch()];
  const [base, theirs, ours, small] = ['base.kld', 'theirs.gguf', 'ours.gguf', 'small.gguf'].map((name) =>
    join(folder, name),
  );
  const flags = ['-c', SIZE.context, '--chunks', SIZE.chunks, '-f', TEXT, '--no-escape'];
  llama('imatrix', '-m', floats, ...flags, '--no-ppl', '-o', theirs);
  await calibrate({ source: real, text: TEXT, output: ours, ...SIZE });
  const [expected, found] = [await openGguf(theirs), await openGguf(ours)];
  expect(found.shapes).toEqual(expected.shapes);
  for (const name of Object.keys(expected.shapes))
    expect(relativeError(expected.valuesOf(name), found.valuesOf(name)), name).toBeLessThan(0.02);

  llama('quantize', '--imatrix', ours, floats, small, 'Q4_0');
  const report = ({ stdout, stderr }) => stdout + stderr;
  const perplexity = Number(
    /PPL = (\S+)/.exec(report(llama('perplexity', '-m', floats, ...flags, '--kl-divergence-base', base)))[1],
  );
  const mean = llamaKl(small, base, SIZE.context);
  const { kl, original } = await evaluate({ source: small, against: floats, text: TEXT, ...SIZE });
  expect(Math.abs(original.perplexity / perplexity - 1)).toBeLessThan(0.002);
  // llama.cpp rounds a quantized model's activations to 8 bits.
  expect(Math.abs(kl / mean - 1)).toBeLessThan(0.05);

  const encoder = textEncoder((await readGguf(new LocalFile(floats, 'model'))).metadata, 'model');
  expect(encoder.encode((await builtInCorpus(0)).documents).length).toBeGreaterThan(32_768);
  const ids = llama(
    'tokenize',
    '-m',
    floats,
    '-f',
    'texts/languages.txt',
    '--ids',
    '--no-escape',
    '--log-disable',
  ).stdout;
  expect([...encoder.encode([readFileSync('texts/languages.txt', 'utf8')])]).toEqual(JSON.parse(ids));
});

test('products on the GPU are right in every layout, in f32 and on its f16 matrix units', () => {
  const { exact, rounded, rounds } = withSoftwareGpu('../support/products.ts', 'gpu');
  expect([exact < 1e-6, rounded < 1e-3, rounds]).toEqual([true, true, true]);
});

test("the GPU gives the CPU's Hessians and scores, and auto passes over a software one", async () => {
  const [source, onCpu, onGpu] = ['model', 'cpu', 'gpu'].map((name) => join(scratch(), name));
  writeLlama(source, { config: { vocab_size: 2100, intermediate_size: 320 } });
  const command = (...args) => withSoftwareGpu(CLI, ...args, '--text', TEXT, '--context', 32, '--chunks', 3, '--json');
  expect(command('calibrate', source, '-o', onCpu).device).toMatch(/^CPU/);
  expect(command('calibrate', source, '-o', onGpu, '--device', 'gpu').device).toMatch(/^GPU/);
  const [expected, found] = [readTensors(onCpu), readTensors(onGpu)];
  for (const [name, { values }] of Object.entries(expected))
    expect(relativeError(values, found[name].values), name).toBeLessThan(5e-3);

  writeLlama(source, { config: { vocab_size: 2100 }, edit: (tensors) => tensors['model.norm.weight'].values.fill(3) });
  const { path } = await convert(source, { to: 'q2_k' });
  const [cpu, gpu] = ['cpu', 'gpu'].map((device) => command('eval', path, '--against', source, '--device', device));
  for (const figure of ['perplexity', 'kl']) expect(gpu[figure] / cpu[figure], figure).toBeCloseTo(1, 1.7);
  // A random model has near ties.
  expect(gpu.top1).toBeCloseTo(cpu.top1, 1);
});

test('a lost GPU is an error that says how to resume', () => {
  expect(withSoftwareGpu('lose-gpu.ts')).toEqual({
    kind: 'system',
    message: expect.stringMatching(/GPU .* failed.*resume/s),
  });
});
