import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { gguf } from '../../src/formats/gguf/values.ts';
import { quantize } from '../../src/index.ts';
import { PRESETS, presetNeedsImatrix } from '../../src/targets/gguf/presets.ts';
import { digest, scratch } from '../support/files.ts';
import { ggufBytes, legacyImatrix } from '../support/gguf-files.ts';
import { LLAMA, llamaShapes, randomValues, writeLlama } from '../support/models.ts';
import { convert, openGguf } from '../support/outputs.ts';
import { relativeError } from '../support/reference-decoder.ts';
import { llamaAnswer } from './logits.ts';
import { llama, python } from './peers.ts';

const NAMES = PRESETS.map(({ name }) => name);
const TEXT = 'the other thing that they thought about then, and the weather there. '.repeat(12);

/** Only what a mix looks at: keys, names and widths. */
function skeleton({
  architecture = 'llama',
  layers = 17,
  keyHeads = 8,
  experts = 0,
  width = 256,
  inner = 256,
  tied = false,
}) {
  const matrix = (...shape) => ({ shape, values: randomValues(shape.reduce((a, b) => a * b)) });
  const tensors = { 'token_embd.weight': matrix(2, width), ...(tied ? {} : { 'output.weight': matrix(2, width) }) };
  for (let layer = 0; layer < layers; layer++) {
    const add = (name, tensor) => Object.assign(tensors, { [`blk.${layer}.${name}.weight`]: tensor });
    add('attn_norm', matrix(width));
    for (const name of architecture === 'falcon' ? ['qkv', 'output'] : ['q', 'k', 'v', 'output'])
      add(`attn_${name}`, matrix(2, width));
    if (experts) add('ffn_gate_inp', matrix(experts, width));
    for (const [name, columns] of Object.entries({ ffn_up: width, ffn_down: inner })) {
      add(experts ? `${name}_exps` : name, experts ? matrix(experts, 2, columns) : matrix(2, columns));
    }
  }
  const counts = { block_count: layers, context_length: 64, embedding_length: width, feed_forward_length: inner };
  const heads = {
    'attention.head_count': 8,
    'attention.head_count_kv': keyHeads,
    expert_count: experts,
    expert_used_count: experts && 2,
  };
  const keys = Object.entries({ ...counts, ...heads }).map(([key, value]) => [
    `${architecture}.${key}`,
    gguf.u32(value),
  ]);
  const epsilons = ['rms_epsilon', 'epsilon'].map((key) => [
    `${architecture}.attention.layer_norm_${key}`,
    gguf.f32(1e-5),
  ]);
  const matrices = Object.entries(tensors).filter(([name, { shape }]) => name.startsWith('blk') && shape.length > 1);
  return {
    model: ggufBytes(
      { 'general.architecture': gguf.string(architecture), ...Object.fromEntries([...keys, ...epsilons]) },
      tensors,
    ),
    imatrix: legacyImatrix(
      Object.fromEntries(
        matrices.map(([name, { values, shape }]) => [name, new Float32Array(values.length / shape.at(-2)).fill(1)]),
      ),
    ),
  };
}

/** From a dry run, which spares llama-quantize the seconds that it takes to build its tables. */
function theirTypes(source, preset, flags) {
  const { stderr } = llama('quantize', '--dry-run', ...flags, source, preset);
  const lines = stderr.matchAll(/\] +(\S+) +- \[.*type = +(\w+),(?:.*\((\w+)\))?/g);
  return Object.fromEntries(lines.map(([, name, before, after = before]) => [name, after.toUpperCase()]));
}

test.each([
  ['dense', {}],
  ['grouped-query and tied', { keyHeads: 2, tied: true }],
  ['odd-width', { width: 288, inner: 320 }],
  ['eight-expert', { experts: 8, keyHeads: 2 }],
  ['many-expert', { experts: 12 }],
  ['70B-deep', { layers: 80, keyHeads: 1 }],
  ['Falcon', { architecture: 'falcon', keyHeads: 1 }],
])('each preset gives a %s model the types that llama-quantize gives', async (_name, shape) => {
  const folder = scratch();
  const [source, imatrix] = ['model.gguf', 'imatrix.dat'].map((name) => join(folder, name));
  const files = skeleton(shape);
  writeFileSync(source, files.model);
  writeFileSync(imatrix, files.imatrix);
  for (const [to, weighted] of [
    ...PRESETS.map((preset) => [preset.name, presetNeedsImatrix(preset)]),
    ...['Q4_0', 'Q5_0', 'IQ4_XS'].map((name) => [name, true]),
  ]) {
    // llama-quantize has no stand-in for Q1_0.
    if (to === 'Q1_0' && shape.width) continue;
    const { outputs } = await quantize({ source, to, imatrix: weighted ? imatrix : undefined, dryRun: true });
    const ours = Object.fromEntries(outputs[0].tensors.map(({ name, type }) => [name, type]));
    expect(ours, to).toEqual(theirTypes(source, to, weighted ? ['--imatrix', imatrix] : []));
  }
});

test.each([
  [{ pure: true }, '--pure'],
  [{ leaveOutputTensor: true }, '--leave-output-tensor'],
  [{ outputTensorType: 'q4_1', tokenEmbeddingType: 'F16' }, '--output-tensor-type q4_1 --token-embedding-type f16'],
  [
    { tensorType: [String.raw`\.[0-3]\.attn_v=q8_0`, 'attn_[qv]=q5_0'] },
    String.raw`--tensor-type \.[0-3]\.attn_v=q8_0 --tensor-type attn_[qv]=q5_0`,
  ],
  [
    { overrideKv: ['llama.context_length=int:32', 'general.name=str:a=b:c'] },
    '--override-kv llama.context_length=int:32 --override-kv general.name=str:a=b:c',
  ],
])('%o does what it does in llama-quantize', async (options, flags) => {
  const [source, theirs] = ['model.gguf', 'theirs.gguf'].map((name) => join(scratch(), name));
  writeFileSync(source, skeleton({}).model);
  llama('quantize', ...flags.split(' '), source, theirs, 'q4_k_m', 1);
  const [expected, ours] = [
    await openGguf(theirs),
    await openGguf((await convert(source, { to: 'q4_k_m', ...options })).path),
  ];
  expect([ours.types, ours.metadata]).toEqual([expected.types, expected.metadata]);
});

describe('on a generated model', () => {
  async function generated() {
    const folder = scratch();
    const lively = (tensors) => {
      for (const [name, { values }] of Object.entries(tensors)) if (name.includes('norm')) values.fill(1);
    };
    writeLlama(folder, { edit: lively });
    writeFileSync(join(folder, 'text'), TEXT);
    const { path: source } = await convert(folder, { to: 'f32' });
    const calibrate = (name, format) => {
      llama(
        'imatrix',
        '-m',
        source,
        '-f',
        join(folder, 'text'),
        '-c',
        128,
        '-o',
        join(folder, name),
        '--output-format',
        format,
      );
      return join(folder, name);
    };
    return { source, calibrate };
  }

  test('llama.cpp decodes every preset to the errors that we report, and runs it as our decoded copy', async () => {
    const { source, calibrate } = await generated();
    const { outputs } = await quantize({
      source,
      to: NAMES,
      imatrix: calibrate('imatrix.gguf', 'gguf'),
      output: scratch(),
    });
    const decoded = python('decode_gguf.py', source, ...outputs.map(({ files }) => files[0].path));
    for (const [at, { target, tensors, files }] of outputs.entries()) {
      // The Python package has no Q1_0, so there the logits alone are the judge.
      for (const { name, error } of tensors.filter(({ type }) => type !== 'Q1_0'))
        expect(decoded[at][name], `${target} ${name}`).toBeCloseTo(error, 4);
      const widened = (await convert(files[0].path, { to: 'f32' })).path;
      const [expected, found] = [widened, files[0].path].map((path) => llamaAnswer(path, 'the thing').logits);
      // Beside quantized weights, llama.cpp rounds the activations to 8 bits.
      expect(relativeError(expected, found), target).toBeLessThan(0.03);
    }
  });

  test("both of llama-imatrix's formats steer the encoder alike", async () => {
    const { source, calibrate } = await generated();
    const values = async (imatrix) =>
      (await openGguf((await convert(source, { to: 'q3_k_s', imatrix })).path)).valuesOf('blk.1.ffn_down.weight');
    const modern = await values(calibrate('imatrix.gguf', 'gguf'));
    expect(relativeError(modern, await values(calibrate('imatrix.dat', 'dat')))).toBeLessThan(0.01);
    expect(relativeError(modern, await values(undefined))).toBeGreaterThan(0.05);
  });

  test('a model without its last layer runs as one that never had it', async () => {
    const [{ source }, short] = [await generated(), scratch()];
    const withoutSecond = (tensors) => {
      for (const name in tensors) if (name.includes('norm')) tensors[name].values.fill(1);
      for (const name in tensors) if (name.includes('layers.1.')) delete tensors[name];
    };
    writeLlama(short, { config: { num_hidden_layers: 1 }, shapes: llamaShapes(LLAMA), edit: withoutSecond });
    const paths = [(await convert(source, { pruneLayers: [1] })).path, (await convert(short)).path];
    expect(llamaAnswer(paths[0], 'the thing')).toEqual(llamaAnswer(paths[1], 'the thing'));
  });

  test('llama.cpp runs our splits, and we read its splits', async () => {
    const { source } = await generated();
    const whole = await convert(source, { to: 'q4_k_m' });
    const { files } = (await convert(source, { to: 'q4_k_m', maxShardSize: '150kB' })).result.outputs[0];
    expect(files.length).toBeGreaterThan(3);
    expect(llamaAnswer(files[0].path, 'the thing')).toEqual(llamaAnswer(whole.path, 'the thing'));
    const prefix = join(scratch(), 'theirs');
    llama('gguf-split', '--split-max-tensors', 12, '--no-tensor-first-split', source, prefix);
    expect(digest((await convert(`${prefix}-00002-of-00003.gguf`, { to: 'q4_k_m' })).path)).toBe(digest(whole.path));
  });
});
