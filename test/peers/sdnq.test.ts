import { cpSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { dtypeNames } from '../../src/codecs/sdnq/dtypes.ts';
import { extract, graft, quantize, repair, verify } from '../../src/index.ts';
import { editTensors, plantJoyCaptionFaults } from '../support/faults.ts';
import { editJson } from '../support/files.ts';
import { readConfig } from '../support/folders.ts';
import { download, python } from './peers.ts';

const root = mkdtempSync(join(tmpdir(), 'bitpress-'));
const at = (...names) => join(root, ...names);
const UINT4 = { weights_dtype: 'uint4', group_size: 128 };
const ALL_DTYPES = [null, 'bfloat16', 'float16', 'float32'];

const REAL = {
  llama: 'HuggingFaceTB/SmolLM2-135M-Instruct',
  gpt2: 'openai-community/gpt2',
  t5: 'google-t5/t5-small',
  vit: 'google/vit-base-patch16-224',
};
const GENERATED = ['llava', 'gemma3', 'qwen3-vl', 'moe', 'pipeline/unet', 'pipeline/text_encoder'];

const PROJECTIONS = [...'qkvo'].map((name) => `self_attn.${name}`).concat('mlp.gate', 'mlp.up', 'mlp.down');
const oneModuleEach = Object.fromEntries(
  dtypeNames().map((name, index) => [
    name,
    [`model.layers.${Math.floor(index / 7)}.${PROJECTIONS[index % 7]}_proj.weight`],
  ]),
);

const RECIPES = {
  'every type': ['deep', { modules_dtype_dict: oneModuleEach, group_size: 32 }],
  'automatic groups': ['llama', { weights_dtype: 'int3' }],
  'groups that do not divide': ['llama', { weights_dtype: 'uint5', group_size: 100 }],
  'one group a row': ['llama', { weights_dtype: 'uint2', group_size: -1 }],
  'one group in all': ['llama', { weights_dtype: 'int4', group_size: -2 }],
  '16-bit scales': ['llama', { ...UINT4, dequantize_fp32: false }],
  svd: ['llama', { ...UINT4, use_svd: true, svd_rank: 8 }],
  'hadamard by fours': ['llama', { ...UINT4, use_hadamard: true, hadamard_group_size: 64 }],
  'hadamard by twos, with svd': ['llama', { weights_dtype: 'int4', use_hadamard: true, use_svd: true }],
  codebook: ['llama', { weights_dtype: 'uint3', use_codebook: true, group_size: 64 }],
  'one codebook in all': ['llama', { weights_dtype: 'uint4', use_codebook: true, group_size: -2 }],
  'unsigned scales': ['llama', { weights_dtype: 'uint4', group_size: 32, scale_dtype: 'uint8' }],
  'packed scales': ['llama', { ...UINT4, scale_dtype: 'uint6', zero_point_dtype: 'int7' }],
  'float scales': ['llama', { weights_dtype: 'int4', scale_dtype: 'float8_e4m3fn' }],
  'codebook scales': ['llama', { ...UINT4, scale_dtype: 'uint4', use_codebook_scale: true }],
  'int8 matmul': ['llama', { weights_dtype: 'int8', use_quantized_matmul: true }],
  'uint8 matmul with svd': ['llama', { weights_dtype: 'uint8', use_quantized_matmul: true, use_svd: true }],
  'packed matmul': ['llama', { ...UINT4, use_quantized_matmul: true }],
  embeddings: ['llama', { ...UINT4, quant_embedding: true }],
  'skips and overrides': [
    'llama',
    {
      ...UINT4,
      modules_to_not_convert: ['*layers.0.mlp', 'v_proj'],
      modules_dtype_dict: { minimum_6bit: ['down_proj'] },
      modules_quant_config: { q_proj: { group_size: 32, use_svd: true, svd_rank: 4 } },
    },
  ],
  dynamic: ['llama', { weights_dtype: 'uint4', use_dynamic_quantization: true, dynamic_loss_threshold: 0.1 }],
  convolutions: ['pipeline/unet', { weights_dtype: 'uint4', quant_conv: true }],
  'convolutions with svd': ['pipeline/unet', { weights_dtype: 'int5', quant_conv: true, use_svd: true }],
  'convolution matmul': ['pipeline/unet', { quant_conv: true, use_quantized_matmul_conv: true }],
  'transposed convolutions': ['sam', { quant_conv: true, group_size: -1 }],
};

const jobs = {};
let verdicts: Record<string, Record<string, never>>;
let readBack: Record<string, { faults: string[]; gap: [string, number] }>;

async function written(name, source, recipe) {
  const [ours, decoded] = [at('ours', name), at('decoded', name)];
  await quantize({ source, to: `sdnq:${recipe.weights_dtype ?? 'int8'}`, sdnq: recipe, output: ours });
  await quantize({ source: ours, to: 'hf:f32', output: decoded });
  return { ours, decoded };
}

beforeAll(async () => {
  python('make_sdnq_models.py', root);
  jobs.pipeline = await written('whole', at('pipeline'), UINT4);
  const add = async (name, source, recipe, rest) => {
    jobs[name] = { source, recipe, ...(await written(name, source, recipe)), ...rest };
  };
  for (const [name, repo] of Object.entries(REAL)) await add(name, download(repo), UINT4, { dtypes: ALL_DTYPES });
  for (const name of GENERATED) await add(name, at(name), UINT4, { dtypes: ALL_DTYPES, theirs: at('theirs', name) });
  for (const [name, [model, recipe]] of Object.entries(RECIPES))
    await add(name, at(model), recipe, { dtypes: ['float32'], theirs: at('theirs', name) });
  writeFileSync(at('jobs.json'), JSON.stringify(jobs));
  verdicts = python('judge_sdnq.py', at('jobs.json'));
}, 900_000);
afterAll(() => rmSync(root, { recursive: true }));

test.each([...Object.keys(REAL), ...GENERATED, ...Object.keys(RECIPES)])(
  '%s loads whole, runs, holds what we decode, and beats sdnq',
  (name) => {
    const { failure, faults, outputGaps, decoderGap, leftOut, sizeRatio, errors } = verdicts[name];
    expect(failure).toBeUndefined();
    expect({ faults, leftOut }).toEqual({ faults: [], leftOut: [] });
    expect(decoderGap[1], decoderGap[0]).toBeLessThan(1e-6);
    // A quantized product rounds the activations too.
    expect(outputGaps.float32).toBeLessThan(name.includes('matmul') ? 0.1 : 1e-3);
    for (const gap of Object.values(outputGaps)) expect(gap).toBeLessThan(0.1);
    expect(sizeRatio).toBeLessThanOrEqual(1.01);
    if (name === 'dynamic') return;
    const worse = Object.entries(errors.ours).filter(([module, error]) => error > errors.theirs[module] * 1.0001);
    expect(worse.map(([module, error]) => [module, error / errors.theirs[module]])).toEqual([]);
  },
);

test('a whole pipeline draws what its decoded copy draws', () => {
  expect(verdicts.pipeline.failure).toBeUndefined();
  expect(verdicts.pipeline.imageGap).toBeLessThan(1e-3);
});

describe("sdnq's own files", () => {
  const names = [...GENERATED, ...Object.keys(RECIPES)];
  const failures = {};
  beforeAll(async () => {
    const pairs = {};
    for (const name of names) {
      const [source, output] = [at('theirs', name), at('read', name)];
      await quantize({ source, to: 'hf:f32', output }).then(
        () => Object.assign(pairs, { [name]: [output, `${source}.expected.safetensors`] }),
        (error) => Object.assign(failures, { [name]: error }),
      );
    }
    readBack = python('compare_weights.py', JSON.stringify(pairs));
  });

  test.each(names)('%s decodes to what sdnq decodes', (name) => {
    // That layout flattens a kernel, and nothing in the files tells its size.
    if (name === 'convolution matmul') return expect(failures[name].message).toMatch(/shape of .* is not in the files/);
    expect(failures[name]).toBeUndefined();
    const { faults, gap } = readBack[name];
    expect(faults).toEqual([]);
    // sdnq does these sums in bfloat16, and we in f32.
    expect(gap[1], gap[0]).toBeLessThan(/svd|16-bit|overrides/.test(name) ? 2 ** -8 : 1e-6);
  });
});

test.each([...Object.keys(REAL), ...GENERATED, ...Object.keys(RECIPES)])('verify passes %s', async (name) => {
  const { source, ours, theirs } = jobs[name];
  // That layout cannot be read, and sdnq's own one-bit modules are further from their source than zeros are.
  const models = [
    [source],
    [ours, source],
    ...(theirs && name !== 'convolution matmul' ? [[theirs, name === 'every type' ? undefined : source]] : []),
  ];
  for (const [path, against] of models) expect((await verify({ source: path, against })).faults, path).toEqual([]);
});

test('what repair and graft write loads and runs', async () => {
  const [joy, prefixed, tower, whole] = ['joy', 'prefixed', 'tower', 'whole'].map((name) => at('mended', name));
  await quantize({ source: at('llava'), to: 'sdnq:uint4', groupSize: 128, maxShardSize: '1MB', output: joy });
  await plantJoyCaptionFaults(joy);
  cpSync(joy, at('broken'), { recursive: true });
  cpSync(at('llama'), prefixed, { recursive: true });
  editTensors(prefixed, (all) => Object.fromEntries(Object.entries(all).map(([key, one]) => [`module.${key}`, one])));
  for (const source of [joy, prefixed]) expect((await repair({ source })).unmended).toEqual([]);

  const text = at('text-only');
  await extract({ source: at('qwen3-vl'), match: 'model.visual.*', output: tower });
  await extract({ source: at('qwen3-vl'), match: ['model.language_model.*', 'lm_head.*'], output: text });
  editTensors(text, (all) =>
    Object.fromEntries(Object.entries(all).map(([key, one]) => [key.replace('language_model.', ''), one])),
  );
  const { text_config, tie_word_embeddings } = readConfig(text);
  const rope_parameters = { rope_type: 'default', rope_theta: 1e4 };
  const family = { architectures: ['Qwen3ForCausalLM'], model_type: 'qwen3' };
  editJson(join(text, 'config.json'), () => ({ ...text_config, ...family, tie_word_embeddings, rope_parameters }));
  await graft({ base: text, donor: tower, output: whole });

  const pairs = [
    [at('broken'), jobs.llava.ours],
    [joy, jobs.llava.ours],
    [prefixed, at('llama')],
    [whole, at('qwen3-vl')],
  ];
  const [broken, ...sound] = python('compare_outputs.py', JSON.stringify(pairs));
  expect(broken.faults).not.toEqual([]);
  expect(sound).toEqual(sound.map(() => ({ faults: [], gap: 0 })));
});
