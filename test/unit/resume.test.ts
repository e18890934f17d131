import * as fs from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { afterAll, beforeAll, beforeEach, expect, test, vi } from 'vitest';
import { quantize } from '../../src/index.ts';
import { runCli, startCli } from '../support/cli.ts';
import { digest, scratch } from '../support/files.ts';
import { MIDSIZE, writeLlama } from '../support/models.ts';

vi.mock('node:fs', { spy: true });

const home = fs.mkdtempSync(join(tmpdir(), 'bitpress-'));
const [source, small] = [join(home, 'mid'), join(home, 'small')];
let unbroken: string;
let folder: string;
let job: { source: string; to: string; output: string };

beforeAll(async () => {
  writeLlama(source, { config: MIDSIZE, dtype: 'BF16', shards: 2 });
  writeLlama(small);
  await quantize({ source, to: 'q4_k_m', output: join(home, 'unbroken.gguf'), threads: 2 });
  unbroken = digest(join(home, 'unbroken.gguf'));
});
afterAll(() => fs.rmSync(home, { recursive: true }));
beforeEach(() => {
  vi.resetAllMocks();
  folder = scratch();
  job = { source, to: 'q4_k_m', output: join(folder, 'out.gguf') };
});

async function interrupt(options = {}) {
  const stop = new AbortController();
  const onEvent = (event) =>
    event.type === 'progress' && event.done > event.total / 3 && stop.abort(new Error('enough'));
  await expect(quantize({ ...job, threads: 1, signal: stop.signal, onEvent, ...options })).rejects.toThrow('enough');
  expect(fs.globSync('*.gguf', { cwd: folder })).toEqual([]);
}

const partPath = () => join(folder, fs.globSync('.bitpress-*/0.part', { cwd: folder })[0] ?? 'none');
const systemError = (code) => Object.assign(new Error(code), { code, syscall: 'write' });

async function expectFinish(notice, options = {}) {
  const { notices } = await quantize({ ...job, ...options });
  expect(notices.join()).toMatch(notice);
  expect(fs.readdirSync(folder)).toEqual(['out.gguf']);
  return digest(job.output);
}

test('bytes do not depend on threads or the memory cap', async () => {
  expect(await expectFinish('', { threads: 5 })).toBe(unbroken);
  const capped = await quantize({ ...job, force: true, threads: 8, memory: '170MiB' });
  expect([capped.threads, digest(job.output)]).toEqual([1, unbroken]);
  await expect(quantize({ ...job, memory: '50MiB' })).rejects.toThrow(/needs at least \d+MiB/);
});

test('an aborted job resumes where it stopped, and reports all of its tensors', async () => {
  await interrupt();
  const progress = [];
  const { outputs } = await quantize({
    ...job,
    onEvent: (event) => event.type === 'progress' && progress.push(event.done / event.total),
  });
  expect([progress[0] > 1 / 3, progress.at(-1), digest(job.output)]).toEqual([true, 1, unbroken]);
  expect(outputs[0].tensors.filter(({ type, error }) => type !== 'F32' && !(error > 0.01))).toEqual([]);
});

test('tiles that were damaged while the job was stopped are made again', async () => {
  await interrupt();
  fs.writeFileSync(partPath(), fs.readFileSync(partPath()).fill(0, 0, 1_000_000));
  expect(await expectFinish(/Resuming/)).toBe(unbroken);
});

test('a ruined journal only costs the work that it recorded', async () => {
  await interrupt();
  fs.writeFileSync(join(partPath(), '../journal'), Buffer.alloc(8192, 7));
  expect(await expectFinish('')).toBe(unbroken);
});

test('a changed option is noticed', async () => {
  await interrupt({ to: 'q4_0' });
  expect(await expectFinish(/changed since out.gguf was begun/)).toBe(unbroken);
});

test('a changed source is noticed, even with its size and date kept', async () => {
  job.source = join(scratch(), 'small');
  const weights = join(job.source, 'model.safetensors');
  writeLlama(job.source, { edit: (tensors) => tensors['model.embed_tokens.weight'].values.fill(1) });
  fs.utimesSync(weights, 1000, 1000);
  await interrupt();
  writeLlama(job.source);
  fs.utimesSync(weights, 1000, 1000);
  const result = await expectFinish(/changed since/);
  await quantize({ ...job, source: small, force: true });
  expect(result).toBe(digest(job.output));
});

test('a source that changes during the run gives no output', async () => {
  job.source = scratch();
  writeLlama(job.source);
  const onEvent = ({ type }) => type === 'progress' && fs.utimesSync(join(job.source, 'model.safetensors'), 5, 5);
  await expect(quantize({ ...job, onEvent })).rejects.toThrow(/changed while it was being read/);
  expect(fs.existsSync(job.output)).toBe(false);
});

test.each(['SIGKILL', 'SIGINT'])('the command resumes after %s', async (signal) => {
  const args = ['quantize', source, '--to', 'q4_k_m', '-o', job.output, '--threads', '1'];
  const { child, done } = startCli(args);
  while (child.exitCode === null && !fs.existsSync(partPath())) await sleep(2);
  child.kill(signal);
  const { status, stderr } = await done;
  if (signal === 'SIGINT' && process.platform !== 'win32')
    expect([status, stderr]).toEqual([130, expect.stringMatching(/Stopped. Run the same command/)]);
  expect(fs.existsSync(job.output)).toBe(false);
  expect((await runCli(args)).status).toBe(0);
  expect([fs.readdirSync(folder), digest(job.output)]).toEqual([['out.gguf'], unbroken]);
});

test('a full disk is named, and the job resumes', async () => {
  job.source = small;
  const onEvent = (event) => {
    if (event.done > event.total / 2) vi.mocked(fs.writeSync).mockThrow(systemError('ENOSPC'));
  };
  await expect(quantize({ ...job, onEvent })).rejects.toThrow(/disk is full.*will resume/);
  vi.resetAllMocks();
  const resumed = await expectFinish(/Resuming: [456]\d%/);
  await quantize({ ...job, force: true });
  expect(resumed).toBe(digest(job.output));
});

test('free space is checked first', async () => {
  vi.mocked(fs.statfsSync).mockReturnValue({ bavail: 100, bsize: 4096, blocks: 1e6 });
  await expect(quantize(job)).rejects.toThrow(/409.6 kB free, and 1\d.\d MB is still to be written/);
  expect(fs.readdirSync(folder)).toEqual([]);
});

test('a job that died between two renames finishes without --force', async () => {
  const split = { ...job, source: small, maxShardSize: '250kB' };
  const { renameSync } = await vi.importActual('node:fs');
  vi.mocked(fs.renameSync).mockImplementationOnce(renameSync).mockThrowOnce(systemError('EIO'));
  await expect(quantize(split)).rejects.toThrow('EIO');
  expect(fs.globSync('*.gguf', { cwd: folder })).toEqual(['out-00003-of-00003.gguf']);
  expect((await quantize(split)).notices).toEqual(['Resuming: 100% was already written.']);
  expect(fs.readdirSync(folder)).toHaveLength(3);
});

test('a second run on the same output is turned away', async () => {
  const started = Promise.withResolvers();
  const first = quantize({ ...job, threads: 1, onEvent: ({ type }) => type === 'progress' && started.resolve() });
  await started.promise;
  await expect(quantize({ ...job, force: true })).rejects.toThrow(/Another run is writing/);
  await first;
  expect(digest(job.output)).toBe(unbroken);
});

test('an existing output needs --force, and survives a run that fails', async () => {
  fs.writeFileSync(job.output, 'precious');
  await expect(quantize(job)).rejects.toThrow(/exists. Add --force/);
  const broken = scratch();
  writeLlama(broken, { edit: (tensors) => tensors['lm_head.weight'].values.fill(Number.NaN) });
  await expect(quantize({ ...job, source: broken, force: true })).rejects.toThrow(/NaN/);
  expect([fs.readdirSync(folder), fs.readFileSync(job.output, 'utf8')]).toEqual([['out.gguf'], 'precious']);
});

test.each(['model.safetensors', 'config.json'])(
  'an output that is the input %s is refused under any name',
  async (name) => {
    const model = scratch();
    writeLlama(model);
    fs.linkSync(join(model, name), job.output);
    for (const output of [job.output, join(model, '.', name)]) {
      await expect(quantize({ ...job, source: model, output, force: true })).rejects.toThrow(/is the input/);
    }
  },
);

test('temporary names stay short, however long the output name is', async () => {
  job.output = join(folder, `${'x'.repeat(245)}.gguf`);
  await interrupt();
  expect(partPath().length - folder.length).toBeLessThan(30);
  await quantize(job);
  expect(digest(job.output)).toBe(unbroken);
});
