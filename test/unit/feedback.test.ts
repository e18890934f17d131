import * as fs from 'node:fs';
import { dirname, join } from 'node:path';
import { expect, test } from 'vitest';
import { Kernels } from '../../src/codecs/kernels.ts';
import { hasKernels, isQuantized, TYPES } from '../../src/codecs/types.ts';
import { runTask } from '../../src/engine/task.ts';
import { calibrate, quantize, verify } from '../../src/index.ts';
import { factorize, heaviestLast } from '../../src/methods/factor.ts';
import { dampingOf, unfold } from '../../src/methods/hessian.ts';
import { withDevice } from '../support/devices.ts';
import { digest, editJson, scratch } from '../support/files.ts';
import { CALIBRATED, divergences, FEW, livelyLlama, TEXT } from '../support/lively.ts';
import { useHub } from '../support/mock-hub.ts';
import { randomValues, writeMixtral } from '../support/models.ts';
import { convert, openGguf } from '../support/outputs.ts';

const folderOf = async (source, options) => {
  const output = join(scratch(), 'out');
  return { output, result: await quantize({ source, output, ...options }) };
};

test('for every block type, the solver knows the loss of the very bytes that it packs, and beats plain rounding', async () => {
  const [width, rank, folder, kernels] = [768, 24, scratch(), new Kernels()];
  const basis = randomValues(width * rank, 3, 1);
  const packed = new Float32Array((width * (width + 1)) / 2);
  for (let row = 0, at = 0; row < width; row++)
    for (let column = 0; column <= row; column++, at++) {
      for (let k = 0; k < rank; k++) packed[at] += basis[row * rank + k] * basis[column * rank + k];
      if (row === column) packed[at] += 1 + (row % 7);
    }
  const read = (start, count) => packed.subarray(start, start + count);
  const hessian = await unfold(kernels, { width, tokens: 1, read }, join(folder, 'hessian'));
  const order = heaviestLast(hessian.diagonal);
  const factor = await withDevice('cpu', 1 << 21, (device) =>
    factorize({ device, kernels, path: (name) => join(folder, name) }, hessian, {
      order,
      damping: dampingOf(hessian, 0, 0),
      name: 'factor',
      spare: 140_000,
    }),
  );
  const types = Object.keys(TYPES).filter((type) => isQuantized(type) && hasKernels(type));
  const encodings = types.map((type) => ({
    kind: 'steered',
    inner: { kind: 'blocks', type, copies: false },
    guide: { firstRow: 0, factor, drift: 0, heldOut: { hessian: hessian.panels } },
  }));
  const view = { kind: 'values', rows: 6, columns: width, values: randomValues(6 * width) };
  for (const [at, { solvedLoss, steeredLoss, plainLoss }] of (
    await runTask(kernels, { kind: 'sample', view, encodings })
  ).entries()) {
    expect(solvedLoss / steeredLoss, types[at]).toBeCloseTo(1, 2);
    expect(steeredLoss / plainLoss, types[at]).toBeLessThan(0.75);
  }
});

test('feedback beats the importance matrix of the same tokens, in order or from saved Hessians', async () => {
  const [source, imatrix, hessians] = [livelyLlama(), join(scratch(), 'imatrix.gguf'), join(scratch(), 'hessians')];
  for (const output of [imatrix, hessians]) await calibrate({ source, text: TEXT, output, ...FEW });
  const files = [];
  for (const options of [{ imatrix }, { calibrate: hessians }, CALIBRATED])
    files.push(await convert(source, { to: 'q2_k', ...options }));
  const [plain, saved, inOrder] = await divergences(source, ...files.map(({ path }) => path));
  expect(saved).toBeLessThan(0.9 * plain);
  expect(inOrder).toBeLessThan(saved);
  const rounded = files[2].result.outputs[0].tensors.filter(({ damping }) => damping);
  expect(rounded).toHaveLength(15);
  for (const { name, heldOutRatio } of rounded) expect(heldOutRatio, name).toBeLessThanOrEqual(1);
  expect((await openGguf(files[2].path)).types).toEqual((await openGguf(files[0].path)).types);

  const refusal = (calibrate) => expect(convert(source, { calibrate })).rejects;
  await expect(convert(livelyLlama({ intermediate_size: 256 }), { calibrate: hessians })).rejects.toThrow(
    /no F32 Hessian of width 256 for blk.0.ffn_down.*another model/,
  );
  await refusal(source).toThrow(/holds neither hessians.json nor quip-sharp's/);
  editJson(join(hessians, 'hessians.json'), (index) => ({ ...index, version: 2 }));
  await refusal(hessians).toThrow(/version 2.*Update bitpress/);
});

test.each([
  ['output.weight', false],
  ['token_embd.weight', true],
])('saved Hessians round %s for its input, and a folder without it still serves', async (head, isTied) => {
  const source = livelyLlama({ num_hidden_layers: 1, tie_word_embeddings: isTied });
  const hessians = join(scratch(), 'hessians');
  await calibrate({ source, text: TEXT, output: hessians, ...FEW });
  const options = { to: 'q2_k', pure: true, calibrate: hessians };
  const whole = await convert(source, options);
  editJson(join(hessians, 'hessians.json'), ({ inputs: { [head]: _, ...inputs }, ...rest }) => ({ ...rest, inputs }));
  const headless = await convert(source, options);
  const dampingIn = ({ result }) => result.outputs[0].tensors.find(({ name }) => name === head).damping;
  expect([dampingIn(whole), dampingIn(headless)]).toEqual([expect.any(Number), undefined]);
  const [steered, plain] = await divergences(source, whole.path, headless.path);
  expect(steered).toBeLessThan(0.9 * plain);
});

test.each([
  ['groups', { to: 'sdnq:uint3', groupSize: 64 }],
  ['whole rows', { to: 'sdnq:int4', groupSize: -1 }],
  ['small floats', { to: 'sdnq:float4_e2m1fn' }],
  ['a rotation and a low rank', { to: 'sdnq:uint3', svdRank: 8, sdnq: { use_hadamard: true } }],
  ['a codebook', { to: 'sdnq:uint2', sdnq: { use_codebook: true } }],
  ['quantized scales', { to: 'sdnq:uint3', sdnq: { scale_dtype: 'uint8' } }],
])('SDNQ with %s gains from feedback', async (_, options) => {
  const source = livelyLlama({ num_hidden_layers: 1 });
  const [plain, steered] = [await folderOf(source, options), await folderOf(source, { ...options, ...CALIBRATED })];
  const [before, after] = await divergences(source, plain.output, steered.output);
  expect(after).toBeLessThan(0.5 * before);
  expect((await verify({ source: steered.output, against: source })).faults).toEqual([]);
});

test('experts are rounded for their own tokens, and a tied table as the head', async () => {
  const mixture = join(scratch(), 'mixture');
  writeMixtral(mixture, 256);
  for (const [source, name] of [
    [mixture, 'blk.1.ffn_down_exps.weight'],
    [livelyLlama({ tie_word_embeddings: true }), 'token_embd.weight'],
  ]) {
    const { path, result } = await convert(source, { to: 'q4_0', ...CALIBRATED, damping: 0.05 });
    expect(result.outputs[0].tensors.find((tensor) => tensor.name === name).heldOutRatio).toBeLessThan(0.95);
    expect((await verify({ source: path, against: source })).faults).toEqual([]);
  }
});

test('a singular Hessian is damped until it serves, and verify still finds damage in the result', async () => {
  const [source, text] = [livelyLlama(), join(scratch(), 'same.txt')];
  fs.writeFileSync(text, 'a'.repeat(200));
  const { path } = await convert(source, { to: 'q4_k_s', calibrate: text, context: 64, damping: 0, device: 'cpu' });
  expect((await verify({ source: path, against: source })).faults).toEqual([]);
  const [bytes, { bytesOf }] = [fs.readFileSync(path), await openGguf(path)];
  bytes.set(bytesOf('blk.0.ffn_up.weight'), bytes.indexOf(bytesOf('blk.1.ffn_up.weight')));
  fs.writeFileSync(path, bytes);
  expect((await verify({ source: path, against: source })).faults.map(({ tensor }) => tensor)).toEqual([
    'blk.1.ffn_up.weight',
  ]);
});

test('the bytes do not depend on threads, memory, where the job was stopped, or a fresh copy of its text', async () => {
  const calibrate = join(scratch(), 'text.txt');
  fs.writeFileSync(calibrate, fs.readFileSync(TEXT));
  const [source, options] = [livelyLlama(), { to: 'iq3_xxs', ...CALIBRATED, calibrate }];
  const whole = await convert(source, options);
  const refusal = await convert(source, { ...options, memory: '100MiB' }).catch(({ message }) => message);
  const [output, stop] = [join(scratch(), 'out.gguf'), new AbortController()];
  const onEvent = ({ tensor }) => tensor === 'blk.1.attn_output.weight' && stop.abort();
  await expect(quantize({ source, output, ...options, signal: stop.signal, onEvent })).rejects.toThrow(/abort/);
  expect(fs.existsSync(output)).toBe(false);
  fs.writeFileSync(calibrate, fs.readFileSync(TEXT));
  const resumed = await quantize({ source, output, ...options, threads: 1, memory: /at least (\w+)/.exec(refusal)[1] });
  expect(resumed.notices.join()).toMatch(/1 of 2 layers were already rounded/);
  expect(digest(output)).toBe(digest(whole.path));
  expect(resumed.outputs[0].tensors).toEqual(whole.result.outputs[0].tensors);
  expect(fs.readdirSync(dirname(output))).toEqual(['out.gguf']);
});

test.each([
  [{ to: 'f16', ...CALIBRATED }, /nothing to round/],
  [{ damping: 0.1 }, /--damping applies to --calibrate only/],
  [{ ...CALIBRATED, damping: -1 }, /--damping must be/],
  [{ ...CALIBRATED, imatrix: TEXT }, /--imatrix does not go with/],
  [{ calibrate: 'nowhere.txt' }, /does not exist/],
])('%o is refused', async (options, message) => {
  await expect(convert(livelyLlama(), options)).rejects.toThrow(message);
});

test('a source and its Hessians on the Hub give the bytes that they give on disk', async () => {
  const [source, hessians] = [livelyLlama({ num_hidden_layers: 1 }), join(scratch(), 'hessians')];
  await calibrate({ source, text: TEXT, output: hessians, ...FEW });
  const { files } = await useHub(source);
  for (const name of fs.readdirSync(hessians)) files.set(`stats/${name}`, fs.readFileSync(join(hessians, name)));
  for (const [local, remote] of [
    [TEXT, TEXT],
    [hessians, 'test/model:stats'],
  ]) {
    const options = { to: 'gguf', bpw: 4, ...FEW, chunks: 2 };
    const [expected, found] = [
      await convert(source, { ...options, calibrate: local }),
      await convert('test/model', { ...options, calibrate: remote }),
    ];
    const [own, streamed] = [await openGguf(expected.path), await openGguf(found.path)];
    for (const name of Object.keys(own.types))
      expect(streamed.bytesOf(name).equals(own.bytesOf(name)), name).toBe(true);
  }
});
