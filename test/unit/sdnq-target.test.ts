import * as fs from 'node:fs';
import { join } from 'node:path';
import { beforeEach, expect, test } from 'vitest';
import { quantize } from '../../src/index.ts';
import { runCli } from '../support/cli.ts';
import { editJson, scratch } from '../support/files.ts';
import { digests, readConfig, readTensors, toFolder, writeTensors } from '../support/folders.ts';
import { MIDSIZE, randomValues, safetensors, writeLlama } from '../support/models.ts';
import { relativeError } from '../support/reference-decoder.ts';

const UP = 'model.layers.0.mlp.up_proj';
const matrix = (...shape) => ({ shape, values: randomValues(shape.reduce((a, b) => a * b)) });
let source: string;
let original: Record<string, { values: Float32Array }>;
beforeEach(() => {
  source = join(scratch(), 'tiny');
  original = writeLlama(source, { shards: 3 });
});

test('uint4 holds low nibbles first, with a scale and an offset for each group', async () => {
  const { tensors, result } = await toFolder(source, 'sdnq:uint4', { groupSize: 128 });
  const [codes, scale, zero] = ['weight', 'scale', 'zero_point'].map((key) => tensors[`${UP}.${key}`]);
  expect([codes.shape, scale.shape]).toEqual([[32768], [256, 2, 1]]);
  const level = (at) => (codes.data[at >> 1] >> (4 * (at % 2))) & 15;
  const decoded = Float32Array.from(
    { length: 65536 },
    (_, at) => level(at) * scale.values[at >> 7] + zero.values[at >> 7],
  );
  const error = relativeError(original[`${UP}.weight`].values, decoded);
  expect(error).toBeLessThan(0.12);
  expect(result.outputs[0].tensors.find(({ name }) => name === `${UP}.weight`).error).toBeCloseTo(error, 5);
});

test('the folder is complete, its index is fresh, and what described the old weights is gone', async () => {
  for (const name of ['LICENSE', 'preprocessor_config.json', 'training_args.bin', '.env'])
    fs.writeFileSync(join(source, name), '{}');
  const { output, tensors } = await toFolder(source, 'sdnq:int8', { maxShardSize: '700kB' });
  expect(fs.readdirSync(output).filter((name) => !name.endsWith('.safetensors'))).toEqual([
    'LICENSE',
    'config.json',
    'model.safetensors.index.json',
    'preprocessor_config.json',
    'tokenizer.json',
    'tokenizer_config.json',
  ]);
  const { weight_map, metadata } = readConfig(output, 'model.safetensors.index.json');
  expect(weight_map).toEqual(Object.fromEntries(Object.entries(tensors).map(([name, { file }]) => [name, file])));
  expect(metadata.total_size).toBe(Object.values(tensors).reduce((total, { data }) => total + data.length, 0));
  expect(readConfig(output).quantization_config.modules_to_not_convert).toContain('lm_head.weight');

  await expect(toFolder(source, 'sdnq:int8', { output })).rejects.toThrow(/exists. Add --force/);
  await toFolder(source, 'sdnq:int8', { output, force: true });
  expect(fs.globSync('model*', { cwd: output })).toEqual(['model.safetensors']);
});

test("the source's own folder is refused as the output", async () => {
  const before = digests(source);
  await expect(quantize({ source, to: 'sdnq:int8', output: source, force: true })).rejects.toThrow(/is the input/);
  expect(digests(source)).toEqual(before);
});

test('a module that cannot be told stays in floats, and is named', async () => {
  const shapes = { 'trunk.0.zorblat.weight': [256, 256], 'trunk.0.self_attn.q_proj.weight': [256, 256] };
  const unknown = scratch();
  writeLlama(unknown, { config: { model_type: 'novel', architectures: ['NovelModel'] }, shapes });
  const { tensors, notices } = await toFolder(unknown, 'sdnq:uint4');
  expect(Object.keys(shapes).map((name) => tensors[name].dtype)).toEqual(['F32', 'U8']);
  expect(notices).toMatch(/cannot be told: trunk.0.zorblat.weight/);
});

test('any number of 5-D tensors convert in one command', async () => {
  const video = scratch();
  const kernels = {
    'encoder.down_blocks.0.downsamplers.0.conv.weight': matrix(32, 32, 3, 3, 3),
    'decoder.up_blocks.0.upsamplers.0.conv.weight': matrix(32, 64, 3, 3, 3),
  };
  fs.writeFileSync(join(video, 'config.json'), '{"_class_name": "AutoencoderKLCogVideoX"}');
  fs.writeFileSync(join(video, 'diffusion_pytorch_model.safetensors'), safetensors(kernels));
  const packed = await toFolder(video, 'sdnq:uint6', { sdnq: { quant_conv: true } });
  const { tensors } = await toFolder(packed.output, 'hf:f32');
  for (const [name, { shape, values }] of Object.entries(kernels)) {
    expect([packed.tensors[name].dtype, tensors[name].shape]).toEqual(['U8', shape]);
    expect(relativeError(values, tensors[name].values)).toBeLessThan(0.03);
  }
});

test("a layer's groups are taken from its scales, whatever the config says", async () => {
  const { output } = await toFolder(source, 'sdnq:uint4', { groupSize: 32 });
  const expected = (await toFolder(output, 'hf:f32')).tensors;
  editJson(
    join(output, 'config.json'),
    (config) => void Object.assign(config.quantization_config, { group_size: 128 }),
  );
  expect((await toFolder(output, 'hf:f32')).tensors[`${UP}.weight`].values).toEqual(expected[`${UP}.weight`].values);
});

test('a missing scale is refused', async () => {
  const { output, tensors } = await toFolder(source, 'sdnq:uint4');
  for (const key of ['zero_point', 'scale']) {
    delete tensors[`${UP}.${key}`];
    writeTensors(join(output, 'model.safetensors'), tensors);
    await expect(toFolder(output, 'hf:f32')).rejects.toThrow(/missing.*up_proj|up_proj.zero_point is missing/);
  }
});

test('dynamic types widen where the loss asks, are recorded, and replay to the same bytes', async () => {
  const spiky = (tensors) => tensors[`${UP}.weight`].values.set([0.5, -0.5, 0.25]);
  writeLlama(source, { shards: 3, edit: spiky });
  const found = await toFolder(source, 'sdnq:uint4', { dynamic: 0.2 });
  const types = readConfig(found.output).quantization_config.modules_dtype_dict;
  expect(types.uint4).toContain('model.layers.1.mlp.up_proj.weight');
  expect(types.uint4).not.toContain(`${UP}.weight`);
  const replayed = await toFolder(source, 'sdnq', { config: join(found.output, 'config.json') });
  const typesOf = ({ result }) => result.outputs[0].tensors.map(({ type }) => type);
  expect(typesOf(replayed)).toEqual(typesOf(found));

  const { tensors, notices } = await toFolder(source, 'sdnq:uint4', { dynamic: 1e-9 });
  expect([tensors[`${UP}.weight`].dtype, notices]).toEqual(['F32', expect.stringMatching(/no type keeps them/)]);
});

test("an old release's types replay without its threshold", async () => {
  const config = join(scratch(), 'quantization_config.json');
  const old = {
    sdnq_version: '0.1.4',
    weights_dtype: 'uint4',
    use_dynamic_quantization: true,
    dynamic_loss_threshold: 0.01,
  };
  fs.writeFileSync(
    config,
    `\ufeff${JSON.stringify({ ...old, modules_dtype_dict: { float5_e2m2fn: [`${UP}.weight`] } })}`,
  );
  const { result, notices } = await toFolder(source, 'sdnq', { config });
  expect(result.outputs[0].tensors.find(({ name }) => name === `${UP}.weight`).type).toBe('float5_e2m2fn');
  expect(notices).toMatch(/older sdnq/);
});

test.each([{}, { svdRank: 4, sdnq: { use_quantized_matmul: true } }])(
  'a stopped job resumes to the same bytes (%o)',
  async (options) => {
    writeLlama(source, { config: MIDSIZE, dtype: 'BF16', shards: 3 });
    const unbroken = await toFolder(source, 'sdnq:int8', { ...options, threads: 2 });
    const [output, stop] = [join(scratch(), 'out'), new AbortController()];
    const onEvent = (event) => event.done > event.total / 3 && stop.abort();
    await expect(
      toFolder(source, 'sdnq:int8', { ...options, output, threads: 1, onEvent, signal: stop.signal }),
    ).rejects.toThrow(/abort/);
    expect(fs.readdirSync(output)).toEqual(['.bitpress-draft']);
    expect((await toFolder(source, 'sdnq:int8', { ...options, output })).notices).toMatch(/Resuming/);
    expect(digests(output)).toEqual(digests(unbroken.output));
  },
);

test.each([{}, { svdRank: 4 }, { dynamic: true }, { groupSize: -2 }])(
  'NaN stops the job and is located (%o)',
  async (options) => {
    writeLlama(source, { shards: 3, edit: (tensors) => tensors[`${UP}.weight`].values.set([Number.NaN], 300) });
    await expect(toFolder(source, 'sdnq:uint4', options)).rejects.toThrow(
      /up_proj.weight holds NaN at row 1, column 44/,
    );
  },
);

test.each([
  ['--to sdnq:uint44', /not an SDNQ type/],
  ['--to sdnq', /needs a type/],
  ['--to sdnq:int4 --sdnq use_codebook', /needs an unsigned integer type/],
  ['--to sdnq:int4 --sdnq use_magic=true', /not an SDNQ setting/],
  ['--to sdnq:int4 --group-size 1.5', /group_size/],
  ['--to q8_0 --group-size 32', /applies to SDNQ targets only/],
])('%s is a wrong call', async (flags, message) => {
  const { status, stderr } = await runCli(['quantize', source, ...flags.split(' ')], { cwd: scratch() });
  expect([status, stderr]).toEqual([2, expect.stringMatching(message)]);
});

test('the command names the folder after the model and the type', async () => {
  const cwd = scratch();
  await runCli(['quantize', source, '--to', 'SDNQ:uint4', '--group-size', '128', '--sdnq', 'dequantize_fp32=False'], {
    cwd,
  });
  expect(readTensors(join(cwd, 'tiny-SDNQ-uint4'))[`${UP}.scale`].shape).toEqual([256, 2, 1]);
  expect(readConfig(join(cwd, 'tiny-SDNQ-uint4')).quantization_config.dequantize_fp32).toBe(false);
});
