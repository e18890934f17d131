import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, expect, test } from 'vitest';
import { evaluate } from '../../src/index.ts';
import { scratch } from '../support/files.ts';
import { toFolder } from '../support/folders.ts';
import { gradientGap } from '../support/gradients.ts';
import { TEXT } from '../support/lively.ts';
import { convert, openGguf } from '../support/outputs.ts';
import { relativeError } from '../support/reference-decoder.ts';
import { llamaAnswer } from './logits.ts';
import { CONVERTER, download, llama, python, withSoftwareGpu } from './peers.ts';

const REAL = 'HuggingFaceTB/SmolLM2-135M-Instruct';
const NOT_RUN = /^(qwen2moe|qwen35|gemma4|gpt-oss|deepseek|glm|bert)/;
const root = mkdtempSync(join(tmpdir(), 'bitpress-'));
afterAll(() => rmSync(root, { recursive: true }));

const answers = python('make_models.py', root, download(REAL));
const GENERATED = Object.keys(answers).filter((name) => name !== 'real');
const upstreamFailures = python('convert_upstream.py', CONVERTER, ...GENERATED.map((name) => join(root, name)));
const f32 = (name) => convert(name === 'real' ? REAL : join(root, name), { to: 'f32' });

test.each(Object.keys(answers))("%s under llama.cpp gives transformers' tokens and logits", async (name) => {
  const expected = answers[name];
  expect(expected.failure).toBeUndefined();
  const flags = name === 'bert' ? ['--embedding', '--pooling', 'none', '--embd-normalize', -1] : [];
  const { ids, logits } = llamaAnswer((await f32(name)).path, expected.text, ...flags);
  expect(ids).toEqual(expected.ids);
  // llama.cpp looks GELU up in a table of 16-bit floats.
  expect(relativeError(expected.logits, logits)).toBeLessThan(name.startsWith('gemma') ? 5e-3 : 2e-3);
});

test.each(['cpu', 'gpu'])("our own forward pass on the %s gives transformers' logits, or refuses", (device) => {
  const jobs = GENERATED.map((name) => [join(root, name), answers[name].ids]);
  for (const [at, logits] of withSoftwareGpu('forward-logits.ts', device, JSON.stringify(jobs)).entries()) {
    const name = GENERATED[at];
    if (NOT_RUN.test(name)) expect.soft(logits, name).toMatch(/--imatrix/);
    // The GPU rounds the factors of its large products to f16.
    else
      expect
        .soft(typeof logits === 'string' ? logits : relativeError(answers[name].logits, logits), name)
        .toBeLessThan(device === 'gpu' ? 1e-2 : 1e-4);
  }
});

const RUNNABLE = GENERATED.filter((name) => !NOT_RUN.test(name));

test.each(RUNNABLE)("%s's backward pass has its forward one's slope", async (name) => {
  // A router's choices count as fixed.
  expect(await gradientGap(join(root, name))).toBeLessThan(/moe|mixtral/.test(name) ? 0.25 : 0.01);
});

test.each(['gpt2', 'phi4-mini', 'gemma2', 'command-r', 'qwen3', 'qwen3moe'])(
  '%s keeps its function when scales are folded, and gains from feedback',
  async (name) => {
    const [source, few] = [join(root, name), { context: 32, chunks: 4, device: 'cpu' }];
    const options = [
      { to: 'f32', foldScales: true, ...few },
      { to: 'q4_0' },
      { to: 'q4_0', calibrate: TEXT, damping: 0.1, ...few },
    ];
    const files = [];
    for (const own of options) files.push((await convert(source, own)).path);
    const [folded, plain, steered] = (
      await evaluate({ source: files, against: source, text: TEXT, ...few })
    ).models.map(({ kl }) => kl);
    expect([folded < 1e-3 * plain, steered < plain]).toEqual([true, true]);
  },
);

async function expectSameAs(upstreamPath, path) {
  const [theirs, ours] = [await openGguf(upstreamPath), await openGguf(path)];
  expect(Object.keys(ours.types).sort()).toEqual(Object.keys(theirs.types).sort());
  for (const name of Object.keys(theirs.types)) {
    // Upstream cuts the padding rows off Gemma's embedding, and we name them.
    const isCut = name === 'token_embd.weight' && theirs.metadata['general.architecture'].startsWith('gemma');
    if (!isCut) expect(ours.shapes[name], name).toEqual(theirs.shapes[name]);
    expect(relativeError(theirs.valuesOf(name), ours.valuesOf(name)), name).toBeLessThan(
      theirs.types[name] === 'F16' ? 1e-3 : 1e-6,
    );
  }
  // Upstream ignores GPT-2's n_inner.
  const shared = Object.keys(theirs.metadata).filter(
    (key) => key.includes('.') && key in ours.metadata && !/^(general\.(?!arch)|tokenizer|gpt2\.feed)/.test(key),
  );
  for (const key of shared) expect(ours.metadata[key], key).toEqual(theirs.metadata[key]);
}

// Upstream stops at a config that promises a layer that the weights lack.
test.each(GENERATED.filter((name) => name !== 'qwen35moe'))("%s equals upstream's conversion", async (name) => {
  expect(upstreamFailures[join(root, name)][0]).toBeNull();
  await expectSameAs(join(root, `${name}.upstream.gguf`), (await f32(name)).path);
});

test.each(['llava-clip', 'llava-siglip', 'gemma3', 'smolvlm', 'qwen2.5vl', 'qwen3vl', 'qwen3vlmoe', 'qwen35'])(
  "%s's projector encodes an image in llama.cpp, and equals upstream's if it has one",
  async (name) => {
    const [text, projector] = (await f32(name)).result.outputs.map(({ path }) => path);
    if (!name.startsWith('llava')) await expectSameAs(join(root, `${name}.mmproj.upstream.gguf`), projector);
    const image = join(scratch(), 'image.ppm');
    writeFileSync(
      image,
      Buffer.concat([Buffer.from('P6 56 56 255\n'), Uint8Array.from({ length: 56 * 56 * 3 }, (_, at) => at * 7)]),
    );
    const { stdout, stderr } = llama(
      'mtmd-cli',
      '-m',
      text,
      '--mmproj',
      projector,
      '--image',
      image,
      '-p',
      'the',
      '-n',
      2,
      '--chat-template',
      'chatml',
      '--no-warmup',
      '-v',
      '-t',
      1,
    );
    expect(stdout + stderr).toMatch(/image decoded/);
  },
);

test('GGUF comes back as a checkpoint that gives the same tokens and logits', async () => {
  const names = GENERATED.filter((name) =>
    /^(llama|mi[sx]tral$|qwen[23]($|moe|-)|gpt2|command|cohere|gemma2|gemma3-text)/.test(name),
  );
  for (const name of names) await toFolder((await f32(name)).path, 'hf:f32', { output: join(root, 'back', name) });
  const texts = Object.fromEntries(names.map((name) => [join(root, 'back', name), answers[name].text]));
  for (const [at, { ids, logits }] of python('answer.py', JSON.stringify(texts)).entries()) {
    expect(ids, names[at]).toEqual(answers[names[at]].ids);
    expect(relativeError(answers[names[at]].logits, logits), names[at]).toBeLessThan(1e-4);
  }
});

test("the README's model streams from the Hub, and answers through its chat template", async ({ onTestFinished }) => {
  process.env.HF_HUB_CACHE = join(root, 'empty-cache');
  onTestFinished(() => void delete process.env.HF_HUB_CACHE);
  const { path } = await convert(REAL, { to: 'q4_k_m' });
  expect((await openGguf(path)).metadata).toMatchObject({
    'general.license': 'apache-2.0',
    'general.finetune': 'Instruct',
  });
  writeFileSync(join(root, 'question'), 'What is the capital of France?');
  const { stdout } = llama('completion', '-m', path, '-f', join(root, 'question'), '-n', 12, '-st', '--temp', 0);
  expect(stdout).toMatch(/assistant\s+The capital of France is Paris/);
});
