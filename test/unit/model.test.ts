import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { editJson, scratch } from '../support/files.ts';
import { LLAMA, llamaShapes, randomValues, writeLlama } from '../support/models.ts';
import { convert, openGguf } from '../support/outputs.ts';

async function converted(options, to = 'f32') {
  const folder = scratch();
  const tensors = writeLlama(folder, options);
  const { path, notices } = await convert(folder, { to });
  return { tensors, notices, ...(await openGguf(path)) };
}

test('values arrive under their GGUF names, with query rows in rotary pairs', async () => {
  const { tensors, valuesOf } = await converted({});
  expect(valuesOf('blk.1.ffn_down.weight')).toEqual(tensors['model.layers.1.mlp.down_proj.weight'].values);
  const row = (values, index) => values.subarray(index * 256, (index + 1) * 256);
  const [source, result] = [tensors['model.layers.0.self_attn.q_proj.weight'].values, valuesOf('blk.0.attn_q.weight')];
  for (const [to, from] of [
    [0, 0],
    [1, 32],
    [2, 1],
    [65, 96],
    [255, 255],
  ])
    expect(row(result, to)).toEqual(row(source, from));
});

test.each(['F16', 'BF16'])('a %s source converts to its own type without loss', async (dtype) => {
  const [same, wide] = [await converted({ dtype }, dtype), await converted({ dtype })];
  expect(same.types).toMatchObject({ 'blk.0.attn_k.weight': dtype, 'blk.0.attn_norm.weight': 'F32' });
  expect(same.valuesOf('blk.0.attn_k.weight')).toEqual(wide.valuesOf('blk.0.attn_k.weight'));
});

test('a tied head is left out, even when the checkpoint holds a copy; one trained apart is kept', async () => {
  const config = { tie_word_embeddings: true };
  const copy = (tensors) => Object.assign(tensors, { 'lm_head.weight': tensors['model.embed_tokens.weight'] });
  expect((await converted({ config })).types['output.weight']).toBeUndefined();
  expect((await converted({ config, edit: copy })).types['output.weight']).toBeUndefined();
  expect((await converted({ config, shapes: llamaShapes(LLAMA) })).types['output.weight']).toBe('F32');
});

test('missing, misshapen and unknown tensors are listed together', async () => {
  const edit = (tensors) => {
    delete tensors['lm_head.weight'];
    tensors['model.norm.weight'] = { shape: [8], values: randomValues(8) };
    tensors['model.layers.0.adapter.weight'] = { shape: [8], values: randomValues(8) };
  };
  await expect(converted({ edit })).rejects.toThrow(
    /Missing: lm_head.weight\n.*model.norm.weight is \[8\], not \[256\]\n.*Unknown: model.layers.0.adapter.weight/,
  );
});

test('both layouts of the rope settings give the same file', async () => {
  const scaling = { factor: 32, low_freq_factor: 1, high_freq_factor: 4, original_max_position_embeddings: 64 };
  const older = await converted({ config: { rope_theta: 5e5, rope_scaling: { type: 'llama3', ...scaling } } });
  const newer = await converted({
    config: { rope_scaling: null, rope_parameters: { rope_theta: 5e5, rope_type: 'llama3', ...scaling } },
  });
  for (const { metadata, valuesOf } of [older, newer]) {
    expect(metadata['llama.rope.freq_base']).toBe(5e5);
    const divisors = valuesOf('rope_freqs.weight');
    expect([divisors.length, divisors[0], divisors[31]]).toEqual([32, 1, 32]);
  }
});

test('a bare Infinity or NaN in the config is accepted', async () => {
  const folder = scratch();
  writeLlama(folder);
  const path = join(folder, 'config.json');
  writeFileSync(path, readFileSync(path, 'utf8').replace('{', '{"time_step_limit": [0.0, Infinity], "x": NaN,'));
  expect((await openGguf((await convert(folder)).path)).metadata['llama.block_count']).toBe(2);
});

test.each([
  [{ architectures: ['MambaForCausalLM'] }, /MambaForCausalLM, which cannot be converted.*Supported: bert/],
  [{ hidden_size: '256' }, /config.json: "hidden_size": .*number.*found "256"/],
  [{ hidden_size: undefined }, /"hidden_size" is missing/],
  [{ num_hidden_layers: 1e9 }, /"num_hidden_layers": Too big/],
  [{ num_hidden_layers: 3 }, /Missing: layers.2.input_layernorm.weight/],
  [{ hidden_act: 'relu' }, /"hidden_act" is "relu".*only with silu/],
  [{ rope_scaling: { rope_type: 'longrope' } }, /"rope_type" is "longrope"/],
])('a config with %o is refused', async (change, message) => {
  const folder = scratch();
  writeLlama(folder);
  editJson(join(folder, 'config.json'), (config) => ({ ...config, ...change }));
  await expect(convert(folder)).rejects.toThrow(message);
});

test.each([
  [Number.NaN, 'q4_k_m', /blk.1.ffn_up.weight holds NaN at row 3, column 5/],
  [Number.NaN, 'f32', /blk.1.ffn_up.weight holds NaN at row 3, column 5/],
  [Number.NEGATIVE_INFINITY, 'bf16', /holds -Infinity at row 3, column 5/],
  [70000, 'f16', /blk.1.ffn_up.weight holds 70000 at row 3, column 5, which overflows F16/],
  [1e12, 'q8_0', /row 3, column 5, which overflows Q8_0's F16 scales/],
  [1e12, 'q4_k_s', /row 3, column 5, which overflows Q4_K's F16 scales/],
])('a weight of %d stops %s', async (value, to, message) => {
  const edit = (tensors) => tensors['model.layers.1.mlp.up_proj.weight'].values.set([value], 3 * 256 + 5);
  await expect(converted({ edit }, to)).rejects.toThrow(message);
});

test('a huge but finite value passes where the type can hold it', async () => {
  const edit = (tensors) => tensors['model.layers.1.mlp.up_proj.weight'].values.set([2 ** 100]);
  expect((await converted({ edit }, 'bf16')).valuesOf('blk.1.ffn_up.weight')[0]).toBe(2 ** 100);
});
