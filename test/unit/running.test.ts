import { execFileSync } from 'node:child_process';
import * as fs from 'node:fs';
import { join } from 'node:path';
import { parquetWriteBuffer } from 'hyparquet-writer';
import { beforeEach, expect, onTestFinished, test } from 'vitest';
import { calibrate, evaluate, quantize } from '../../src/index.ts';
import { runCli } from '../support/cli.ts';
import { editTensors } from '../support/faults.ts';
import { digest, editJson, scratch } from '../support/files.ts';
import { digests, readConfig, readTensors, toFolder } from '../support/folders.ts';
import { useHub } from '../support/mock-hub.ts';
import { writeLlama, writeMixtral } from '../support/models.ts';
import { convert, openGguf } from '../support/outputs.ts';
import { relativeError } from '../support/reference-decoder.ts';

const PROSE = 'The ferry leaves at nine,\nand the café on the pier opens an hour before it does.\n'.repeat(4);
const SMALL = { context: 32, chunks: 6, device: 'cpu' };
let source: string;
let text: string;
let original: Record<string, { values: Float32Array }>;

function written(name, contents) {
  const path = join(scratch(), name);
  fs.writeFileSync(path, contents);
  return path;
}

beforeEach(() => {
  source = join(scratch(), 'tiny');
  original = writeLlama(source, {
    config: { intermediate_size: 512 },
    edit: (tensors) => tensors['model.norm.weight'].values.fill(3),
  });
  text = written('text.txt', PROSE);
  const before = process.cwd();
  process.chdir(scratch());
  onTestFinished(() => process.chdir(before));
});

async function imatrix(options = {}) {
  const output = join(scratch(), 'imatrix.gguf');
  const result = await calibrate({ source, text, output, ...SMALL, ...options });
  return { output, result, ...(await openGguf(output)) };
}
const sumsFrom = async (options) => (await imatrix(options)).valuesOf('blk.1.ffn_down.weight.in_sum2');

test('products are right in every layout, and have the same bits without wide vectors', () => {
  const script = join(import.meta.dirname, '../support/products.ts');
  const [wide, narrow] = ['1', '0'].map((flag) =>
    JSON.parse(
      execFileSync(process.execPath, [script, 'cpu'], { env: { ...process.env, BITPRESS_WIDE_VECTORS: flag } }),
    ),
  );
  expect(wide.exact).toBeLessThan(1e-6);
  expect(narrow).toEqual(wide);
});

test("the first layer's Hessian is that of the normalized embeddings, and the imatrix is its diagonal", async () => {
  const output = join(scratch(), 'hessians');
  await calibrate({ source, text: written('t.txt', 'ab'.repeat(96)), output, ...SMALL });
  const normalized = (token) => {
    const row = original['model.embed_tokens.weight'].values.slice(256 * token, 256 * token + 256);
    const size = Math.sqrt(row.reduce((total, value) => total + value ** 2, 0) / 256 + 1e-5);
    return row.map((value, at) => (value / size) * original['model.layers.0.input_layernorm.weight'].values[at]);
  };
  const [a, b] = [normalized(97), normalized(98)];
  const expected = [...a].flatMap((_, i) => Array.from({ length: i + 1 }, (_, j) => 96 * (a[i] * a[j] + b[i] * b[j])));
  const tensors = readTensors(output);
  expect(relativeError(expected, tensors['blk.0.attn_q.weight.sums'].values)).toBeLessThan(1e-5);
  expect(readConfig(output, 'hessians.json')).toMatchObject({
    version: 1,
    inputs: { 'blk.0.attn_q.weight': { tensors: ['q', 'k', 'v'].map((side) => `blk.0.attn_${side}.weight`) } },
  });
  const triangle = tensors['blk.1.ffn_down.weight.sums'].values;
  const diagonal = Array.from({ length: 512 }, (_, i) => triangle[(i * (i + 3)) / 2]);
  expect(relativeError(diagonal, await sumsFrom({ text: written('t.txt', 'ab'.repeat(96)) }))).toBeLessThan(1e-5);
});

test('Hessians do not depend on threads, on the least memory that is named, or on a stop', async () => {
  const job = { source, text, ...SMALL, output: join(scratch(), 'a') };
  await calibrate(job);
  const refusal = await calibrate({ ...job, memory: '1MiB' }).catch(String);
  const [memory] = /\d+MiB/.exec(refusal);
  const [output, stop] = [join(scratch(), 'b'), new AbortController()];
  const onEvent = ({ tensor }) => tensor === 'layer 1' && stop.abort();
  await expect(calibrate({ ...job, output, memory, signal: stop.signal, onEvent })).rejects.toThrow(/abort/i);
  expect(fs.existsSync(join(output, 'hessians.json'))).toBe(false);
  const { notices } = await calibrate({ ...job, output, memory });
  expect(notices.join()).toMatch(/Resuming: 1 of 2 layers.*1 thread\)/);
  expect(digests(output)).toEqual(digests(job.output));
  await expect(calibrate(job)).rejects.toThrow(/--force/);
});

test('the same text gives the same sums from any container, and from the Hub', async () => {
  const [first, second] = [PROSE.trim(), 'Boats rest in winter.'];
  const expected = await sumsFrom({});
  const parquet = parquetWriteBuffer({ columnData: [{ name: 'text', data: [first, second] }] });
  const forms = {
    'windows.TXT': `\uFEFF${PROSE.replaceAll('\n', '\r\n')}`,
    'rows.jsonl': `${JSON.stringify({ text: first })}\r\n\r\n${JSON.stringify(second)}`,
    'rows.parquet': Buffer.from(parquet),
  };
  for (const [name, contents] of Object.entries(forms))
    expect(await sumsFrom({ text: written(name, contents) }), name).toEqual(expected);
  fs.copyFileSync(text, join(source, 'text.txt'));
  await useHub(source);
  expect(await sumsFrom({ source: 'test/model', text: 'datasets/test/model:text.txt' })).toEqual(expected);
});

test('chats go through the template', async () => {
  editJson(join(source, 'tokenizer_config.json'), (settings) => ({
    ...settings,
    chat_template: '{{ messages[1].role }}: {{ messages[1].content }}',
  }));
  const conversations = [
    { from: 'human', value: 'unused' },
    { from: 'gpt', value: PROSE },
  ];
  expect(await sumsFrom({ text: written('c.jsonl', JSON.stringify({ conversations })) })).toEqual(
    await sumsFrom({ text: written('c.txt', `assistant: ${PROSE}`) }),
  );
});

test.each([
  ['short.txt', 'Too short.', /has \d+ tokens, and one chunk takes 32/],
  ['binary.txt', Buffer.from([80, 75, 3, 4, 0, 0]), /is not text/],
  ['wide.txt', Buffer.from(`\uFEFF${PROSE}`, 'utf16le'), /not UTF-8/],
  ['rows.jsonl', '{"text": "a"}\n{"question": "b"}', /Line 2 .* has question/],
  ['rows.parquet', PROSE, /cannot be read as parquet/],
])('%s is refused', async (name, contents, message) => {
  await expect(imatrix({ text: written(name, contents) })).rejects.toThrow(message);
});

test('NaN is named by its layer, and leaves nothing behind', async () => {
  editTensors(source, (tensors) => void tensors['model.layers.1.mlp.up_proj.weight'].values.fill(Number.NaN, 5, 6));
  await expect(calibrate({ source, text, output: 'm.gguf', ...SMALL })).rejects.toThrow(/NaN or infinite in layer 1/);
  await expect(evaluate({ source, text, ...SMALL })).rejects.toThrow(/NaN or infinite in layer 1/);
  expect(fs.readdirSync('.')).toEqual([]);
});

test('experts that no token reaches are reported, and the matrix still quantizes', async () => {
  const moe = join(scratch(), 'moe');
  writeMixtral(moe, 256);
  const { result, valuesOf, output } = await imatrix({ source: moe, text: written('t.txt', 'a'.repeat(200)) });
  const counts = [...valuesOf('blk.0.ffn_down_exps.weight.counts')];
  expect(counts.toSorted()).toEqual([0, 0, 0, 0, 0, 0, 192, 192]);
  expect(result.unreached).toContainEqual({
    tensor: 'blk.0.ffn_down_exps.weight',
    experts: [...counts.keys()].filter((at) => !counts[at]),
  });
  expect((await convert(moe, { to: 'iq2_xs', imatrix: output })).notices).toMatch(/never reached/);
});

test.each(['iq2_xs', 'iq3_s'])('%s makes its own importances, with the size that the dry run gave', async (to) => {
  const job = { source, to, output: 'own.gguf', ...SMALL };
  const { outputs } = await quantize({ ...job, dryRun: true });
  await quantize(job);
  expect(fs.readdirSync('.')).toEqual(['own.gguf']);
  expect(fs.statSync('own.gguf').size).toBe(outputs[0].files[0].bytes);
  const { path } = await convert(source, { to, imatrix: (await imatrix({ text: undefined })).output });
  expect(digest('own.gguf')).toBe(digest(path));
});

test('eval ranks quantized sources of any format against one pass of the original', async () => {
  const models = [
    (await convert(source, { to: 'f32' })).path,
    (await convert(source)).path,
    (await toFolder(source, 'sdnq:uint2')).output,
  ];
  const { stdout } = await runCli([
    'eval',
    ...models,
    '--against',
    source,
    '--text',
    text,
    '--context',
    '32',
    '--json',
  ]);
  const {
    models: [same, near, far],
    original: base,
    perplexity,
    kl,
  } = JSON.parse(stdout);
  expect([perplexity, kl, same.top1]).toEqual([base.perplexity, 0, 1]);
  expect(near.kl).toBeGreaterThan(0);
  expect(far.kl).toBeGreaterThan(2 * near.kl);
  expect(far.kl99).toBeGreaterThan(far.klMedian);
  expect((await evaluate({ source: models[2], text, context: 32 })).perplexity).toBe(far.perplexity);
  expect(fs.readdirSync('.')).toEqual([]);
});
