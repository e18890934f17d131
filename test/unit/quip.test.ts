import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { Kernels } from '../../src/codecs/kernels.ts';
import { FACTORS, factorOf, hadamardMatrix } from '../../src/codecs/quip/hadamard.ts';
import { calibrate, quantize, verify } from '../../src/index.ts';
import { runCli } from '../support/cli.ts';
import { editJson, scratch } from '../support/files.ts';
import { readConfig, readTensors } from '../support/folders.ts';
import { CALIBRATED, divergences, FEW, livelyLlama, TEXT } from '../support/lively.ts';

const kernels = new Kernels();

/** What codes stand for, by way of the file's layout. Their number is a multiple of 128. */
function decode(bits, codes) {
  using _ = kernels.scope();
  const columns = codes.length / 2;
  const [packed, out] = [kernels.allocate(codes.length * bits), kernels.zeros(8 * codes.length)];
  kernels.exports.useQuip(bits, 2);
  kernels.exports.packQuip(kernels.store(codes), 16, columns, packed);
  for (let row = 0; row < 16; row++) kernels.exports.addQuipRow(packed, row, columns, 1, out + row * columns * 4);
  return kernels.floats(out, 8 * codes.length).slice();
}

function round(bits, values) {
  using _ = kernels.scope();
  const codes = kernels.allocate(values.length / 2);
  kernels.exports.useQuip(bits, 2);
  kernels.exports.roundQuip(kernels.store(values), values.length, 1, codes);
  return kernels.integers(codes, values.length / 8).slice();
}

const CODEWORDS = decode(
  2,
  new Uint32Array(65536).map((_, index) => index << 16),
);
const codeword = (index) => [...CODEWORDS.subarray(8 * index, 8 * index + 8)];

test('E8P12 has the published values, and each codeword rounds to itself', () => {
  expect([codeword(0), codeword(1)]).toEqual([new Array(8).fill(0.75), new Array(8).fill(0.25)]);
  expect(codeword(0x1234)).toEqual([-0.75, -0.75, 0.25, -0.75, -1.75, 0.25, 0.25, 1.25]);
  expect(codeword(0xe3a5)).toEqual([-1.25, 0.75, 0.75, -0.25, -1.25, 1.75, 1.75, 1.75]);
  expect(round(2, CODEWORDS).every((code, index) => code >>> 16 === index)).toBe(true);
});

test('the sorted search finds what an exhaustive one does', () => {
  const value = fc.integer({ min: -2500, max: 2500 }).map((thousandths) => thousandths / 1000);
  fc.assert(
    fc.property(fc.array(value, { minLength: 8, maxLength: 8 }), (values) => {
      const distance = (index) => {
        let total = 0;
        for (let at = 0; at < 8; at++) total += (values[at] - CODEWORDS[8 * index + at]) ** 2;
        return total;
      };
      let least = Number.POSITIVE_INFINITY;
      for (let index = 0; index < 65536; index++) least = Math.min(least, distance(index));
      expect(distance(round(2, Float32Array.from(values))[0] >>> 16)).toBeCloseTo(least, 4);
    }),
    { seed: 8, numRuns: 300 },
  );
});

test('the three-bit residual has 256 different points of E8', () => {
  const values = decode(
    3,
    new Uint32Array(256).map((_, index) => index),
  );
  const points = Array.from({ length: 256 }, (_, index) =>
    [...values.subarray(8 * index, 8 * index + 8)].map((value) => 2 * (value - 0.75)),
  );
  expect(new Set(points.map(String)).size).toBe(256);
  expect(points[56]).toEqual(new Array(8).fill(0));
  for (const point of points) expect(Math.abs(point.reduce((a, b) => a + b) % 2)).toBe(0);
});

test('all twelve factors are Hadamard matrices, chosen as quip-sharp chooses', () => {
  for (const size of FACTORS) {
    const matrix = hadamardMatrix(size);
    let worst = 0;
    for (let row = 0; row < size; row++)
      for (let other = 0; other <= row; other++) {
        let total = 0;
        for (let at = 0; at < size; at++) total += matrix[row * size + at] * matrix[other * size + at];
        worst = Math.max(worst, Math.abs(total - Number(row === other)));
      }
    expect(worst, String(size)).toBeLessThan(1e-5);
  }
  expect([4096, 12288, 5120, 14336, 13824, 8960, 22016, 4864, 25600].map(factorOf)).toEqual([
    1,
    12,
    20,
    28,
    108,
    140,
    172,
    undefined,
    undefined,
  ]);
});

const ODD = {
  hidden_size: 320,
  num_attention_heads: 5,
  num_key_value_heads: 1,
  intermediate_size: 384,
  num_hidden_layers: 1,
};

async function toQuip(source, options) {
  const output = join(scratch(), 'quip');
  const { outputs } = await quantize({ source, output, to: 'quip:2', ...options });
  return { output, modules: outputs[0].tensors.filter(({ frobError }) => frobError) };
}

test('the errors that are reported are those of the decompressed weights, and sweeps lower the proxy error', async () => {
  const [source, hessians, plain] = [livelyLlama(ODD), join(scratch(), 'hessians'), join(scratch(), 'plain')];
  await calibrate({ source, text: TEXT, output: hessians, ...FEW });
  const settings = { calibrate: hessians, damping: 0, rescale: true, tune: 0 };
  const [first, tuned] = [await toQuip(source, settings), await toQuip(source, { ...settings, tune: 2 })];
  for (const [at, { proxyError }] of tuned.modules.entries())
    expect(proxyError).toBeLessThan(first.modules[at].proxyError);

  await quantize({ source: tuned.output, to: 'hf:f32', output: plain });
  expect(readConfig(plain).quip_params).toBeUndefined();
  const [weights, decoded] = [source, plain].map(
    (folder) => readTensors(folder)['model.layers.0.mlp.down_proj.weight'].values,
  );
  const sums = readTensors(hessians)['blk.0.ffn_down.weight.sums'].values;
  const entry = (i, j) => sums[(Math.max(i, j) * (Math.max(i, j) + 1)) / 2 + Math.min(i, j)];
  const floor = (0.01 * Array.from({ length: 384 }, (_, at) => entry(at, at)).reduce((a, b) => a + b)) / 384;
  const hessian = new Float64Array(384 ** 2).map(
    (_, at) => entry(Math.floor(at / 384), at % 384) + (at % 385 ? 0 : floor),
  );
  const energy = (rows) => {
    let total = 0;
    for (let start = 0; start < rows.length; start += 384)
      for (let i = 0; i < 384; i++)
        for (let j = 0; j < 384; j++) total += rows[start + i] * hessian[384 * i + j] * rows[start + j];
    return total;
  };
  const squares = (values) => values.reduce((total, value) => total + value ** 2, 0);
  const [errors, { frobError, proxyError }] = [weights.map((value, at) => value - decoded[at]), tuned.modules.at(-1)];
  expect(squares(errors) / squares(weights) / frobError).toBeCloseTo(1, 2);
  expect(energy(errors) / energy(weights) / proxyError).toBeCloseTo(1, 2);
});

test('each bit more divides the divergence, and eval and verify read the folder as it is', async () => {
  const [source, outputs] = [livelyLlama(ODD), []];
  for (const bits of [2, 3, 4]) outputs.push((await toQuip(source, { to: `QuIP:${bits}`, ...CALIBRATED })).output);
  const [two, three, four] = await divergences(source, ...outputs);
  expect([three < two / 2, four < three / 2]).toEqual([true, true]);
  const { faults, errors } = await verify({ source: outputs[2], against: source });
  expect(faults).toEqual([]);
  expect(errors.filter(({ name, error }) => name.includes('_proj') && error > 0.03 && error < 0.25)).toHaveLength(7);
  expect(readConfig(outputs[1]).quip_params).toMatchObject({ codebook: 'E8P12RVQ3B', packsz: 8 / 3, model_version: 1 });
  expect(readFileSync(join(outputs[0], 'model.safetensors'), 'latin1')).toContain(
    '"model.layers.0.mlp.upgate_proj.Qidxs":{"dtype":"I64","shape":[768,10]',
  );

  editJson(join(outputs[0], 'config.json'), (config) => ({ ...config, quip_params: { codebook: 'D4' } }));
  await expect(quantize({ source: outputs[0], to: 'hf:f16', output: scratch() })).rejects.toThrow(
    /layout that cannot be read: D4/,
  );
});

test('the command line shows both errors as it goes and at the end', async () => {
  const { stdout, stderr } = await runCli(
    ['quantize', livelyLlama(ODD), '--to', 'quip:2', '--chunks', '1', '--context', '64', '--device', 'cpu'],
    { cwd: scratch() },
  );
  expect(stderr).toMatch(/self_attn.qkv_proj: frob error 0\.\d+, proxy error 0\.\d+/);
  expect(stdout).toMatch(/mlp.down_proj +0\.\d+ +0\.\d+/);
});

test('a width that cannot be rotated is refused by name', async () => {
  await expect(toQuip(livelyLlama({ intermediate_size: 704 }), { dryRun: true })).rejects.toThrow(
    /upgate_proj has 1408 outputs, model.layers.0.mlp.down_proj has 704 inputs/,
  );
  await expect(toQuip(livelyLlama(), { to: 'q8_0', tune: 1 })).rejects.toThrow(/--tune applies to QuIP# targets only/);
});
