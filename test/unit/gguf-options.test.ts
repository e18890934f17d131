import * as fs from 'node:fs';
import { basename, join } from 'node:path';
import { beforeEach, expect, test } from 'vitest';
import { gguf } from '../../src/formats/gguf/values.ts';
import { describeName } from '../../src/targets/gguf/naming.ts';
import { runCli } from '../support/cli.ts';
import { digest, editJson, scratch } from '../support/files.ts';
import { readTensors, writeTensors } from '../support/folders.ts';
import { ggufBytes, legacyImatrix } from '../support/gguf-files.ts';
import { LLAMA, llamaShapes, randomValues, writeLlama } from '../support/models.ts';
import { convert, openGguf } from '../support/outputs.ts';

let source: string;
beforeEach(() => {
  source = join(scratch(), 'tiny');
  writeLlama(source);
});
const converted = async (options, from = source) => openGguf((await convert(from, options)).path);
function saved(name, contents) {
  fs.writeFileSync(join(source, name), contents);
  return join(source, name);
}

test('types come from flags and from a file as people save it, and the first match wins', async () => {
  const file = saved('types.txt', '\ufeffattn_q=Q5_0\r\nFFN_UP=iq4_nl  ffn_up=f16\r\n');
  const output = join(scratch(), 'out.gguf');
  await runCli([
    'quantize',
    source,
    '--to',
    'q4_0',
    '-o',
    output,
    '--tensor-type',
    '0.attn_q=q8_0',
    '--tensor-type-file',
    file,
  ]);
  const { types } = await openGguf(output);
  expect(['0.attn_q', '1.attn_q', '1.ffn_up', '1.attn_k'].map((name) => types[`blk.${name}.weight`])).toEqual([
    'Q8_0',
    'Q5_0',
    'IQ4_NL',
    'Q4_0',
  ]);
});

test('importances go only to the tensors that are included', async () => {
  const skewed = Float32Array.from({ length: 256 }, (_, column) => (column % 7 ? 1 : 99));
  const imatrix = saved('imatrix', legacyImatrix({ 'blk.0.attn_q.weight': skewed, 'blk.0.ffn_up.weight': skewed }));
  const plain = await converted({ to: 'q4_1' });
  for (const options of [{ includeWeights: ['attn'] }, { excludeWeights: ['ffn_up'] }]) {
    const { bytesOf } = await converted({ to: 'q4_1', imatrix, ...options });
    expect(
      ['attn_q', 'ffn_up'].map((name) => bytesOf(`blk.0.${name}.weight`).equals(plain.bytesOf(`blk.0.${name}.weight`))),
    ).toEqual([false, true]);
  }
  await expect(convert(source, { to: 'iq2_xs', imatrix })).rejects.toThrow(
    /no importances.*blk.0.attn_k.weight \(IQ2_XS\)/,
  );
});

test('pruning renumbers layers and shortens what is listed by layer, in any architecture', async () => {
  const matrix = (seed) => ({ shape: [2, 32], values: randomValues(64, seed) });
  const keys = {
    'general.architecture': gguf.string('novel'),
    'novel.block_count': gguf.u32(3),
    'novel.attention.head_count': gguf.i32s([4, 5, 6]),
  };
  const model = saved(
    'novel.gguf',
    ggufBytes(keys, Object.fromEntries([0, 1, 2].map((layer) => [`blk.${layer}.w.weight`, matrix(layer)]))),
  );
  const { metadata, valuesOf, types } = await converted({ to: 'copy', pruneLayers: [1] }, model);
  expect(metadata).toMatchObject({ 'novel.block_count': 2, 'novel.attention.head_count': [4, 6] });
  expect([Object.keys(types).length, valuesOf('blk.1.w.weight')]).toEqual([2, matrix(2).values]);
});

test('--keep-split keeps each tensor in its part', async () => {
  const namesIn = ({ result }) =>
    Promise.all(result.outputs[0].files.map(async ({ path }) => Object.keys((await openGguf(path)).types)));
  const split = await convert(source, { to: 'f32', maxShardSize: '1MB' });
  expect(await namesIn(await convert(split.result.outputs[0].files[0].path, { keepSplit: true }))).toEqual(
    await namesIn(split),
  );
});

test.each([
  [{ tensorType: ['attn_q'] }, /needs PATTERN=TYPE/],
  [{ tensorType: ['attn_z=q8_0'] }, /matches no tensor/],
  [{ tensorType: ['(=q8_0'] }, /not a regular expression/],
  [{ outputTensorType: 'q4_k_m' }, /not a tensor type/],
  [{ overrideKv: ['a=int:1.5'] }, /not a value of the type int/],
  [{ pruneLayers: [2] }, /layers 0 to 1/],
  [{ family: 'mamba' }, /not one of bert/],
])('%o is refused', async (options, message) => {
  await expect(convert(source, options)).rejects.toThrow(message);
});

test('an unknown class or tensor names its override, which works', async () => {
  const expected = digest((await convert(source)).path);
  writeLlama(source, {
    config: { architectures: ['MyLlama'] },
    shapes: { ...llamaShapes(LLAMA), 'value_head.weight': [1, 256] },
  });
  await expect(convert(source)).rejects.toThrow(/MyLlama.*--family/);
  await expect(convert(source, { family: 'llama' })).rejects.toThrow(/Unknown: value_head.weight\n.*--drop-tensors/);
  expect(digest((await convert(source, { family: 'llama', dropTensors: '^value_head' })).path)).toBe(expected);
});

test('the card gives the licence, languages and lineage; a broken one stops nothing', async () => {
  saved(
    'README.md',
    '\ufeff---\r\nlicense: mit\r\nlanguage: [en, no]\r\nbase_model: owner/base\r\ntags:\r\n- a\r\n---\r\n# Tiny',
  );
  expect((await converted({})).metadata).toMatchObject({
    'general.license': 'mit',
    'general.languages': ['en', 'no'],
    'general.tags': ['a'],
    'general.base_model.0.repo_url': 'https://huggingface.co/owner/base',
  });
  saved('README.md', '---\nlicense: [\n\t: *x\n---');
  expect((await converted({})).metadata['general.name']).toBe('tiny');
});

test.each([
  ['Qwen3-30B-A3B-Instruct-2507', 'Qwen3-30B-A3B-Instruct-2507'],
  ['Mixtral-8x7B-Instruct-v0.1', 'Mixtral-8x7B-Instruct-v0.1'],
  ['gemma-3-4b-it', 'gemma-3-4B-it'],
  ['Phi-3 mini-instruct', 'Phi-3-mini-3.8B-instruct'],
])('%s is named %s', (name, stem) => {
  expect(describeName(name, [{ name: 'w', shape: [3.8e9] }]).stem).toBe(stem);
});

test('a tower saved under the language model gives the same projector', async () => {
  const vision = {
    model_type: 'siglip_vision_model',
    hidden_size: 8,
    intermediate_size: 8,
    num_hidden_layers: 1,
    image_size: 4,
    patch_size: 2,
  };
  const tower = {
    'embeddings.patch_embedding.weight': [8, 3, 2, 2],
    'embeddings.patch_embedding.bias': [8],
    'embeddings.position_embedding.weight': [4, 8],
  };
  const bridge = {
    'linear_1.weight': [256, 8],
    'linear_1.bias': [256],
    'linear_2.weight': [256, 256],
    'linear_2.bias': [256],
  };
  const prefixed = (prefix, shapes) =>
    Object.fromEntries(Object.entries(shapes).map(([name, shape]) => [prefix + name, shape]));
  const projectorWith = async (prefix) => {
    writeLlama(source, {
      shapes: {
        ...prefixed('language_model.', llamaShapes(LLAMA)),
        ...prefixed(prefix, tower),
        ...prefixed('multi_modal_projector.', bridge),
      },
    });
    saved(
      'config.json',
      JSON.stringify({
        model_type: 'llava',
        text_config: LLAMA,
        vision_config: vision,
        vision_feature_select_strategy: 'full',
      }),
    );
    const { result, notices } = await convert(source, { to: 'q8_0' });
    return { path: result.outputs[1].path, notices };
  };
  await expect(projectorWith('vision_tower.')).rejects.toThrow(/no preprocessor_config.json.*--no-mmproj/);
  expect((await convert(source, { mmproj: false })).result.outputs).toHaveLength(1);
  saved('preprocessor_config.json', '{"image_mean": [0, 0, 0], "image_std": [1, 1, 1]}');
  const [sound, nested] = [
    await projectorWith('vision_tower.vision_model.'),
    await projectorWith('model.language_model.vision_tower.'),
  ];
  expect([basename(sound.path), digest(nested.path)]).toEqual(['mmproj-out.gguf', digest(sound.path)]);
  expect(nested.notices).toMatch(/saved under the language model's prefix/);
});

function writeExperts(config, perLayer) {
  const dense = Object.entries(llamaShapes({ ...LLAMA, num_hidden_layers: 1 })).filter(
    ([name]) => !name.includes('.mlp.'),
  );
  const extra = Object.entries(perLayer).map(([name, shape]) => [`model.layers.0.${name}`, shape]);
  return writeLlama(source, {
    config: { ...config, num_hidden_layers: 1, num_experts_per_tok: 1 },
    shapes: Object.fromEntries([...dense, ...extra]),
  });
}

test('a promised layer for the token after next, which the weights lack, is not counted', async () => {
  const config = {
    architectures: ['Glm4MoeForCausalLM'],
    n_routed_experts: 2,
    n_shared_experts: 1,
    first_k_dense_replace: 1,
    num_nextn_predict_layers: 1,
  };
  writeExperts(
    config,
    Object.fromEntries(['gate', 'up', 'down'].map((role) => [`mlp.${role}_proj.weight`, [256, 256]])),
  );
  const { path, notices } = await convert(source);
  expect([(await openGguf(path)).metadata['glm4moe.block_count'], notices]).toEqual([
    1,
    expect.stringMatching(/multi-token-prediction/),
  ]);
});

test("GPT-OSS's MXFP4 experts keep their type and their very values", async () => {
  const biases = {
    'mlp.router.weight': [2, 256],
    'mlp.router.bias': [2],
    'mlp.experts.gate_up_proj_bias': [2, 512],
    'mlp.experts.down_proj_bias': [2, 256],
    'self_attn.sinks': [4],
  };
  writeExperts({ architectures: ['GptOssForCausalLM'], num_local_experts: 2 }, biases);
  const bytes = (shape, byte) => ({
    dtype: 'U8',
    shape,
    data: Uint8Array.from(
      randomValues(
        shape.reduce((a, b) => a * b),
        1,
        1e4,
      ),
      byte,
    ),
  });
  const packed = Object.entries({ gate_up: 512, down: 256 }).flatMap(([role, rows]) => [
    [`model.layers.0.mlp.experts.${role}_proj_blocks`, bytes([2, rows, 8, 16], Math.abs)],
    [`model.layers.0.mlp.experts.${role}_proj_scales`, bytes([2, rows, 8], (value) => 118 + (value & 7))],
  ]);
  writeTensors(join(source, 'model.safetensors'), { ...readTensors(source), ...Object.fromEntries(packed) });
  editJson(join(source, 'config.json'), (config) => ({ ...config, quantization_config: { quant_method: 'mxfp4' } }));
  const experts = (await convert(source, { to: 'q4_k_m' })).result.outputs[0].tensors.filter(({ name }) =>
    name.endsWith('_exps.weight'),
  );
  expect(experts.map(({ type, error }) => [type, error])).toEqual(Array(3).fill(['MXFP4', 0]));
});
