import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { calibrate } from '../../src/index.ts';
import { CLI } from '../support/cli.ts';
import { scratch } from '../support/files.ts';
import { toFolder } from '../support/folders.ts';
import { CALIBRATED, divergences, FEW, livelyLlama, TEXT } from '../support/lively.ts';
import { convert, openGguf } from '../support/outputs.ts';
import { llama, llamaKl, python, withSoftwareGpu } from './peers.ts';

test('llama.cpp finds a sized and folded file closer than its own, and llama-quantize follows the recipe', async () => {
  const [source, folder] = [livelyLlama(), scratch()];
  const [base, imatrix, theirs, replayed] = ['base.kld', 'imatrix.gguf', 'theirs.gguf', 'replayed.gguf'].map((name) =>
    join(folder, name),
  );
  const floats = (await convert(source, { to: 'f32' })).path;
  await calibrate({ source, text: TEXT, output: imatrix, ...FEW });
  llama('quantize', '--imatrix', imatrix, floats, theirs, 'IQ3_XXS');
  const { path } = await convert(source, {
    to: 'gguf',
    size: readFileSync(theirs).length,
    foldScales: true,
    ...CALIBRATED,
  });
  llama('perplexity', '-m', floats, '-f', 'texts/maths.txt', '-c', 64, '--chunks', 8, '--kl-divergence-base', base);
  const klOf = (file) => llamaKl(file, base, 64);
  expect(klOf(path)).toBeLessThan(0.5 * klOf(theirs));

  llama(
    'quantize',
    '--imatrix',
    imatrix,
    '--tensor-type-file',
    path.replace(/gguf$/, 'types.txt'),
    floats,
    replayed,
    'Q4_K_M',
  );
  expect((await openGguf(replayed)).types).toEqual((await openGguf(path)).types);
});

test('sdnq loads a sized folder, with the weights that we decode', async () => {
  const { output } = await toFolder(livelyLlama(), 'sdnq', { bpw: 8, ...CALIBRATED, chunks: 2 });
  const plain = await toFolder(output, 'hf:f32');
  const { sized } = python(
    'compare_weights.py',
    JSON.stringify({ sized: [output, join(plain.output, 'model.safetensors')] }),
  );
  expect(sized.faults).toEqual([]);
  expect(sized.gap[1], sized.gap[0]).toBeLessThan(1e-6);
});

test("quip-sharp's Hessian files give what ours do", async () => {
  const [source, ours, theirs] = [livelyLlama({ num_hidden_layers: 1 }), join(scratch(), 'hessians'), scratch()];
  await calibrate({ source, text: TEXT, output: ours, ...FEW });
  python('save_hessians.py', ours, theirs);
  const errorsFrom = async (calibrate) =>
    (await toFolder(source, 'quip:2', { calibrate, device: 'cpu' })).result.outputs[0].tensors.flatMap(
      ({ proxyError }) => proxyError ?? [],
    );
  const [expected, found] = [await errorsFrom(ours), await errorsFrom(theirs)];
  expect(found).toHaveLength(4);
  for (const [at, error] of found.entries()) expect(error / expected[at]).toBeCloseTo(1, 1);
});

test('on the GPU, the survey predicts what it does on the CPU, and feedback gains as much', async () => {
  const source = livelyLlama({ num_hidden_layers: 1 });
  const flags = [
    '--to',
    'gguf',
    '--bpw',
    4,
    '--calibrate',
    TEXT,
    '--context',
    64,
    '--chunks',
    3,
    '--damping',
    0.1,
    '--json',
  ];
  const [cpu, gpu] = ['cpu', 'gpu'].map(
    (device) =>
      withSoftwareGpu(CLI, 'quantize', source, ...flags, '--device', device, '-o', join(scratch(), 'out.gguf'))
        .outputs[0],
  );
  expect(gpu.predictedKl / cpu.predictedKl).toBeCloseTo(1, 1);
  const [expected, found] = await divergences(source, cpu.path, gpu.path);
  expect(found).toBeLessThan(1.25 * expected);
});
