import * as fs from 'node:fs';
import { join } from 'node:path';
import * as fc from 'fast-check';
import { beforeEach, expect, test } from 'vitest';
import { readPytorch } from '../../src/formats/pytorch/archive.ts';
import { BitpressError } from '../../src/index.ts';
import { digest, editJson, memoryFile, scratch } from '../support/files.ts';
import { readConfig, readTensors, toFolder, writeTensors } from '../support/folders.ts';
import { randomValues, safetensors, writeLlama } from '../support/models.ts';
import { convert, openGguf } from '../support/outputs.ts';

const UP = 'model.layers.0.mlp.up_proj';
let source: string;
let original: Record<string, { values: Float32Array }>;
beforeEach(() => {
  source = join(scratch(), 'tiny');
  original = writeLlama(source);
});

function change(settings, tensors) {
  editJson(join(source, 'config.json'), (config) => ({ ...config, quantization_config: settings }));
  writeTensors(join(source, 'model.safetensors'), { ...readTensors(source), ...tensors });
}

const bytes = (dtype, fill) => ({ dtype, shape: [256, 256], data: new Uint8Array(65536).fill(fill) });
const floats = (shape, values) => ({ dtype: 'F32', shape, data: new Uint8Array(Float32Array.from(values).buffer) });

test('block FP8 streams into GGUF with its scales, partial edge blocks included', async () => {
  const threeHalves = 0b0_0111_100;
  change(
    { quant_method: 'fp8', weight_block_size: [192, 192] },
    { [`${UP}.weight`]: bytes('F8_E4M3', threeHalves), [`${UP}.weight_scale_inv`]: floats([2, 2], [1, 2, 3, 4]) },
  );
  const { path, notices } = await convert(source, { to: 'f32' });
  const values = (await openGguf(path)).valuesOf('blk.0.ffn_up.weight');
  expect([191, 192, 192 * 256, 65535].map((at) => values[at])).toEqual([1.5, 3, 4.5, 6]);
  expect(notices).toMatch(/already quantized \(fp8\)/);
});

test.each([
  [{ quant_method: 'hqq' }, {}, /method "hqq". Supported: awq/],
  [{ quant_method: 'fp8' }, { [`${UP}.weight`]: bytes('F8_E4M3', 1) }, /weight_scale_inv is missing/],
  [
    undefined,
    { [`${UP}.weight`]: bytes('F8_E4M3', 1), [`${UP}.weight_scale_inv`]: floats([1], [2]) },
    /no quantization_config/,
  ],
  [undefined, { [`${UP}.weight`]: bytes('U8', 1) }, /no quantization_config.*up_proj.weight \(U8\)/],
  [
    { quant_method: 'bitsandbytes' },
    { [`${UP}.weight`]: bytes('I8', 1) },
    /that bitsandbytes needs for them is missing/,
  ],
  [
    { quant_method: 'bitsandbytes' },
    { [`${UP}.weight`]: { ...floats([2, 1], [0, 0]) }, [`${UP}.weight.absmax`]: floats([1], [1]) },
    /is missing/,
  ],
  [{ quant_method: 'gptq', bits: 4, checkpoint_format: 'marlin' }, {}, /checkpoint_format/],
])('packed bytes never pass for floats (%o)', async (settings, tensors, message) => {
  change(settings, tensors);
  for (const to of ['hf:bf16', 'sdnq:int8', 'q8_0']) await expect(toFolder(source, to)).rejects.toThrow(message);
});

test('GGUF comes back as the checkpoint that it was made from', async () => {
  const { path } = await convert(source, { to: 'f32' });
  const { output, tensors } = await toFolder(path, 'hf:f32', { output: join(scratch(), 'tiny') });
  expect(Object.keys(tensors).sort()).toEqual(Object.keys(original).sort());
  for (const [name, { values }] of Object.entries(original))
    expect(Buffer.from(values.buffer).equals(tensors[name].data), name).toBe(true);
  expect(digest((await convert(output, { to: 'f32' })).path)).toBe(digest(path));
});

test('a plain checkpoint names its new type, and keeps a bare Infinity', async () => {
  const path = join(source, 'config.json');
  fs.writeFileSync(path, fs.readFileSync(path, 'utf8').replace('{', '{"torch_dtype": "float32", "limit": Infinity,'));
  const { output, tensors } = await toFolder(source, 'hf:f16');
  expect(fs.readFileSync(join(output, 'config.json'), 'utf8')).toMatch(/"torch_dtype": "float16",\s+"limit": Infinity/);
  expect(new Float16Array(tensors[`${UP}.weight`].data.buffer)).toEqual(
    Float16Array.from(original[`${UP}.weight`].values),
  );
});

function adapter(tensors, settings = {}) {
  const folder = scratch();
  fs.writeFileSync(
    join(folder, 'adapter_config.json'),
    JSON.stringify({ peft_type: 'LORA', lora_alpha: 4, ...settings }),
  );
  const entries = Object.entries(tensors).map(([name, shape]) => [
    `base_model.model.${name}`,
    { shape, values: randomValues(shape[0] * shape[1]) },
  ]);
  fs.writeFileSync(join(folder, 'adapter_model.safetensors'), safetensors(Object.fromEntries(entries)));
  return folder;
}

test("an adapter's whole head unties a tied model", async () => {
  const tied = writeLlama(source, { config: { tie_word_embeddings: true } });
  const { output, tensors } = await toFolder(source, 'hf:f32', { lora: adapter({ 'lm_head.weight': [264, 256] }) });
  expect(readConfig(output).tie_word_embeddings).toBe(false);
  expect(tensors['lm_head.weight'].values).toEqual(randomValues(264 * 256));
  expect(tensors['model.embed_tokens.weight'].values).toEqual(tied['model.embed_tokens.weight'].values);
});

test.each([
  [{ [`${UP}.lora_A.weight`]: [2, 256] }, {}, /only one of lora_A and lora_B/],
  [{ [`${UP}.lora_A.weight`]: [2, 128], [`${UP}.lora_B.weight`]: [256, 2] }, {}, /made for another model/],
  [{ 'model.elsewhere.weight': [2, 2] }, {}, /no place for the adapter's model.elsewhere.weight/],
  [{}, { use_dora: true }, /DoRA adapter cannot be merged/],
])('an adapter that does not fit is refused (%#)', async (tensors, settings, message) => {
  await expect(toFolder(source, 'hf:f32', { lora: adapter(tensors, settings) })).rejects.toThrow(message);
});

const text = (value) => `X${String.fromCharCode(value.length)}\0\0\0${value}`;
const STORAGE = `(${text('storage')}ctorch\nFloatStorage\n${text('0')}${text('cpu')}K\x02NtQ`;
const TENSOR = `ctorch._utils\n_rebuild_tensor_v2\n(${STORAGE}K\0K\x02\x85K\x01\x85\x89}tR`;
const pickled = (value) =>
  Buffer.from(
    `\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19.\x80\x02M\xe9\x03.\x80\x02}.\x80\x02${value}.\x80\x02]${text('0')}a.\x02\0\0\0\0\0\0\0${'\0'.repeat(8)}`,
    'latin1',
  );

test('a pickle that would run something is refused by name', async () => {
  const witness = join(scratch(), 'ran');
  fs.rmSync(join(source, 'model.safetensors'));
  fs.writeFileSync(join(source, 'pytorch_model.bin'), pickled(`cos\nmkdir\n${text(witness)}\x85R`));
  await expect(toFolder(source, 'hf:f32')).rejects.toThrow(/asks to run os.mkdir.*Nothing in it was run/);
  expect(fs.existsSync(witness)).toBe(false);
});

test('a damaged pickle is read or refused with a message', async () => {
  const sound = pickled(`}${text('w')}${TENSOR}s`);
  expect(await readPytorch(memoryFile(sound))).toMatchObject([{ name: 'w', type: 'F32', shape: [2], bytes: 8 }]);
  await fc.assert(
    fc.property(fc.array(fc.tuple(fc.nat(sound.length - 1), fc.nat(255)), { maxLength: 3 }), async (edits) => {
      const damaged = Buffer.from(sound);
      for (const [at, byte] of edits) damaged[at] = byte;
      await readPytorch(memoryFile(damaged)).catch((error) => expect(error).toBeInstanceOf(BitpressError));
    }),
    { numRuns: 2000 },
  );
});
