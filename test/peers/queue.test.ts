import * as fs from 'node:fs';
import { join, resolve } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { Queue, Worker } from 'bullmq';
import { Redis } from 'ioredis';
import { afterAll, beforeAll, expect, onTestFinished, test, vi } from 'vitest';
import { quantize, worker } from '../../src/index.ts';
import * as messages from '../../src/queue/messages.ts';
import { Roster } from '../../src/queue/roster.ts';
import { QueueServer } from '../../src/queue/server.ts';
import { stampOf } from '../../src/queue/task-files.ts';
import { runCli, startCli } from '../support/cli.ts';
import { editJson, scratch } from '../support/files.ts';
import { digests } from '../support/folders.ts';
import { COMMIT, useHub } from '../support/mock-hub.ts';
import { writeLlama } from '../support/models.ts';
import { PASSWORD, printed, startValkey, startWorker } from '../support/queue-server.ts';

vi.setConfig({ testTimeout: 90_000 });

let valkey: Awaited<ReturnType<typeof startValkey>>;
beforeAll(async () => {
  valkey = await startValkey();
});
afterAll(() => valkey.kill());

function model(options = {}) {
  const root = fs.realpathSync(scratch());
  writeLlama(join(root, 'tiny'), { dtype: 'BF16', shards: 2, ...options });
  return { root, source: join(root, 'tiny') };
}

/** A worker in this process, until the test ends or the returned function is called. */
function useWorker(root) {
  const controller = new AbortController();
  const done = worker({ queue: valkey.url, root, threads: 1, signal: controller.signal });
  const stop = () => {
    controller.abort();
    return done;
  };
  onTestFinished(stop);
  return stop;
}

function useRedis() {
  const redis = new Redis(valkey.url, { maxRetriesPerRequest: null });
  onTestFinished(() => redis.disconnect());
  return redis;
}

/** The digests of all that a job writes. */
async function made(options, folder = scratch()) {
  await quantize({ output: `${folder}/`, ...options });
  return digests(folder);
}

const queued = (options, folder?) => made({ ...options, queue: valkey.url }, folder);

test.each([
  { to: 'q4_k_m,q8_0,sdnq:uint4,hf:f16', maxShardSize: '500KB' },
  { to: 'sdnq:int8', sdnq: { use_quantized_matmul: true } },
  { to: 'sdnq:uint3', svdRank: 8, dynamic: true },
  { to: 'q4_k_m', calibrate: true, chunks: 2, context: 32 },
])('workers give the bytes of one machine: %j', async (options) => {
  const { root, source } = model();
  const stop = useWorker(root);
  const expected = await made({ source, ...options });
  expect(Object.keys(expected)).not.toEqual([]);
  expect(await queued({ source, ...options }, fs.mkdtempSync(join(root, 'out')))).toEqual(expected);
  expect((await stop()).weights).toBeGreaterThan(900_000);
});

test('a tile of many parts arrives whole, and the server keeps nothing of a finished job', async () => {
  const { root, source } = model({ config: { vocab_size: 9000 } });
  useWorker(root);
  const redis = useRedis();
  await redis.flushall();
  expect(await queued({ source, to: 'f32,bf16' })).toEqual(await made({ source, to: 'f32,bf16' }));
  await expect.poll(async () => (await redis.keys('*')).filter((key) => /replies|[0-9a-f-]{36}/.test(key))).toEqual([]);
});

test('without a worker, a job encodes nothing, keeps few orders in the queue, and can be stopped', async () => {
  const { source } = model();
  const orders = new Queue(messages.TILE_QUEUE, { connection: useRedis(), prefix: messages.PREFIX });
  const job = startCli(['quantize', source, '--to', 'q8_0', '-o', `${scratch()}/`, '--queue', valkey.url]);
  await printed(job.child, /Waiting for a worker/);
  expect(await orders.count()).toBe(4);
  job.child.kill('SIGINT');
  const { status, stderr } = await job.done;
  expect([status, await orders.count()]).toEqual([130, 0]);
  expect(stderr).not.toMatch(/sesame|100%/);
});

/** A job from a Hub that keeps the workers' requests for the second shard waiting until `release` is called. */
async function heldJob() {
  const { root, source } = model();
  const job = { source: 'test/model', to: 'q4_0' };
  await useHub(source);
  const expected = await made(job);
  // Workers fetch from a Hub of their own, which tells their requests from the job's.
  const endpoint = process.env.HF_ENDPOINT;
  const mirror = await useHub(source);
  const workerEnv = { HF_ENDPOINT: mirror.url };
  vi.stubEnv('HF_ENDPOINT', endpoint);
  const { promise: reached, resolve: reach } = Promise.withResolvers<void>();
  const { promise: released, resolve: release } = Promise.withResolvers<void>();
  mirror.tamper = ({ name, response, status, headers, body }) => {
    if (!name.includes('00002-of')) return false;
    reach();
    released.then(() => response.writeHead(status, headers).end(body));
    return true;
  };
  return { root, job, expected, mirror, workerEnv, reached, release };
}

test("a killed worker's tiles go to another", async () => {
  const { root, job, expected, workerEnv, reached } = await heldJob();
  await using first = await startWorker(valkey.url, root, workerEnv);
  const result = queued(job);
  await reached;
  await first.stop('SIGKILL');
  const stop = useWorker(root);
  expect(await result).toEqual(expected);
  // The first shard's tiles were kept.
  expect((await stop()).tiles).toBeLessThan(12);
});

test('a job and its worker outlive a server that comes back empty', async () => {
  const { root, job, expected, workerEnv, reached, release } = await heldJob();
  await using helper = await startWorker(valkey.url, root, workerEnv);
  const result = queued(job);
  await reached;
  const noticed = printed(helper.child, /out of reach/);
  await valkey.kill();
  release();
  await noticed;
  await valkey.start();
  expect(await result).toEqual(expected);
  // It also stops cleanly while the server is down.
  await valkey.kill();
  const { status, stdout, stderr } = await helper.stop();
  await valkey.start();
  expect([status, JSON.parse(stdout).tiles >= 21]).toEqual([0, true]);
  expect(stdout + stderr).not.toMatch(/sesame|\n\s+at /);
});

test('a killed job resumes', async () => {
  const { root, job, expected, workerEnv, reached, release } = await heldJob();
  await using _ = await startWorker(valkey.url, root, workerEnv);
  const output = scratch();
  const args = ['quantize', job.source, '--to', job.to, '-o', `${output}/`, '--queue', valkey.url];
  const { child, done } = startCli(args);
  await reached;
  // Long enough for the first shard's tiles to enter the journal.
  await sleep(1000);
  child.kill('SIGKILL');
  await done;
  release();
  expect((await runCli(args)).stderr).toMatch(/Resuming: [3-6]\d%/);
  expect(digests(output)).toEqual(expected);
});

test('a download that is damaged for a worker alone is caught', async () => {
  const { root, job, expected, mirror, workerEnv } = await heldJob();
  let damaged = 0;
  mirror.tamper = ({ body }) => {
    if (damaged++ === 0) body[body.length >> 1] ^= 1;
  };
  await using _ = await startWorker(valkey.url, root, workerEnv);
  const notices = [];
  expect(await queued({ ...job, onEvent: (event) => notices.push(event.message) })).toEqual(expected);
  expect(notices.join()).toMatch(/does not match its published hash. Fetching it again/);
});

test('a tile that arrives damaged is sent again', async () => {
  const { root, source } = model();
  const redis = useRedis();
  // Orders of jobs that earlier tests killed may still be there.
  await redis.flushall();
  const faulty = new Worker(messages.TILE_QUEUE, null, { connection: useRedis(), prefix: messages.PREFIX });
  onTestFinished(() => faulty.close(true));
  const result = queued({ source, to: 'q8_0' });
  let order: Awaited<ReturnType<typeof faulty.getNextJob>>;
  while (!order) order = await faulty.getNextJob('token');
  const { job, tile } = order.data;
  const results = [{ checksum: 1, energy: 1, error: 0 }];
  await redis.rpush(
    messages.repliesKey(job),
    messages.withHead(Buffer.alloc(2 ** 21, 0x55), tile, 0),
    messages.packOutcome(tile, { kind: 'done', pages: new Map(), results }),
  );
  await order.moveToCompleted(null, 'token', false);
  const stop = useWorker(root);
  expect(await result).toEqual(await made({ source, to: 'q8_0' }));
  expect((await stop()).tiles).toBe(21);
});

test('each side uses its own token, and neither token nor output path crosses the queue', async () => {
  const { root, source } = model();
  const hub = await useHub(source);
  hub.requiredToken = 'hf_secret';
  vi.stubEnv('HF_TOKEN', 'hf_secret');
  const monitor = await useRedis().monitor();
  onTestFinished(() => monitor.disconnect());
  const traffic = [];
  monitor.on('monitor', (_time, args) => traffic.push(...args));
  await using _ = await startWorker(valkey.url, root, { HF_TOKEN: '' });
  const output = scratch();
  await expect(queued({ source: 'test/model', to: 'q8_0' }, output)).rejects.toThrow(/worker on .* answered 401/);
  const orders = [...traffic.join().matchAll(/"order":"([^"]+)"/g)].map(([, text]) => atob(text));
  expect(orders.join()).toContain(COMMIT);
  for (const secret of ['hf_secret', hub.url, output]) expect(orders.join() + traffic.join()).not.toContain(secret);
});

test('a worker reads nothing outside its root, by path or by link', async () => {
  const { root, source } = model();
  const inside = join(root, 'tin');
  fs.mkdirSync(inside);
  for (const name of fs.readdirSync(source)) fs.symlinkSync(join(source, name), join(inside, name));
  const stop = useWorker(inside);
  for (const path of [source, inside])
    await expect(queued({ source: path, to: 'q8_0' })).rejects.toThrow(/safetensors is not a file within its --root/);
  expect((await stop()).tiles).toBe(0);
});

test('a worker waits for room, answers bad orders with an error, and writes nowhere that an order names', async () => {
  const { root, source } = model();
  useWorker(root);
  const context = { signal: new AbortController().signal, emit() {} };
  using server = await QueueServer.open(valkey.url, context);
  await using roster = new Roster(server, 'job', 0, context);
  await roster.beat();
  const orders = new Queue(messages.TILE_QUEUE, { connection: server.redis, prefix: messages.PREFIX });
  const replies = server.connect();
  const ask = async (order, reading?) => {
    await orders.add('tile', { job: roster.self.id, tile: 0, order }, { removeOnComplete: true });
    await reading;
    for (;;) {
      const reply = messages.unpackReply((await replies.blpopBuffer(messages.repliesKey(roster.self.id), 30))[1]);
      if (reply.kind !== 'part') return reply.error?.message ?? reply.kind;
    }
  };
  const [location, outside] = [join(source, 'tokenizer.json'), join(scratch(), 'outside')];
  fs.writeFileSync(outside, 'x'.repeat(1024));
  const disk = (path) => [path, { kind: 'disk', stamp: stampOf(path) }];
  const order = ({ sources = [disk(location)], importance, ...changes }, reading?) => {
    const encoding = { kind: 'blocks', type: 'F32', copies: false, importance };
    const sinks = [{ name: 'x', encoding, path: outside, spans: [{ offset: 0, bytes: 128, pieces: 1, stride: 0 }] }];
    const view = { kind: 'stored', rows: 1, columns: 32, location, offset: 0, type: 'BF16' };
    const task = { kind: 'tile', firstRow: 0, rows: 1, view, sinks, ...changes };
    return ask(messages.packOrder({ task, sources: new Map(sources) }), reading);
  };
  // While many replies are unread, it sends one part and waits.
  const [key, unread] = [messages.repliesKey(roster.self.id), messages.withHead(Buffer.alloc(16), 0, 0)];
  await server.redis.rpush(key, ...Array(40).fill(unread));
  const { promise: reading, resolve: read } = Promise.withResolvers<void>();
  const answer = order({}, reading);
  await expect.poll(() => server.redis.llen(key), { timeout: 30_000 }).toBe(41);
  await sleep(200);
  expect(await server.redis.llen(key)).toBe(41);
  read();
  expect(await answer).toBe('done');
  expect(fs.readFileSync(outside, 'utf8')).toBe('x'.repeat(1024));
  const importance = { location: outside, offset: 0, matrixRows: 1 };
  expect(await order({ importance })).toMatch(/a file that it does not list/);
  expect(await order({ importance, sources: [disk(location), disk(outside)] })).toMatch(/not a file within its --root/);
  expect(await order({ sources: [[location, { kind: 'disk', stamp: '1:1' }]] })).toMatch(/differs from the job's file/);
  await useHub();
  const hub = { kind: 'hub', repo: 'test/model', commit: COMMIT, path: '../../other', size: 64 };
  expect(await order({ sources: [['hf://test/model/x', hub]] })).toMatch(/does not name a file on the Hub/);
  expect(await order({ kind: 'scan' })).toMatch(/cannot be read/);
  expect(await ask('rubbish')).toMatch(/cannot be read/);
});

test("a fault in the model is the job's error, as on one machine", async () => {
  const { root, source } = model({ edit: (tensors) => tensors['lm_head.weight'].values.fill(Number.NaN, 300, 301) });
  useWorker(root);
  await expect(queued({ source, to: 'q8_0' })).rejects.toMatchObject({
    kind: 'model',
    message: expect.stringMatching(/^Tensor output.weight holds NaN at row 1, column 44/),
  });
});

test('a worker of another version gets no tile, and both sides say why', async () => {
  const { root, source } = model();
  const other = scratch();
  for (const name of ['dist', 'package.json']) fs.cpSync(name, join(other, name), { recursive: true });
  fs.symlinkSync(resolve('node_modules'), join(other, 'node_modules'));
  editJson(join(other, 'package.json'), (fields) => ({ ...fields, version: '0.0.1' }));
  await using stranger = await startWorker(valkey.url, root, {}, join(other, 'dist/cli/main.js'));
  const notices = [];
  const result = queued({ source, to: 'q8_0', onEvent: (event) => notices.push(event.message) });
  await printed(stranger.child, /The job on .* is refused/);
  useWorker(root);
  expect(await result).toEqual(await made({ source, to: 'q8_0' }));
  expect(notices.join()).toMatch(/The worker on .* is refused: it runs bitpress 0.0.1/);
  expect(JSON.parse((await stranger.stop()).stdout).tiles).toBe(0);
});

test('a wrong address or password is refused at once, and not shown', async () => {
  const { root, source } = model();
  const gone = await startValkey();
  await gone.kill();
  const bare = valkey.url.replace(/:[^/]*@/, '');
  for (const [queue, reason] of [
    [valkey.url.replace('redis:', 'http:'), /must look like redis:/],
    [valkey.url.replace('%2F', '/'), /must look like redis:/],
    [valkey.url.replace('open', 'shut'), /Could not use the queue at redis:\/\/127.0.0.1:\d+: WRONGPASS/],
    [bare, /NOAUTH/],
    [`${valkey.url}/99`, /DB index is out of range/],
    [gone.url, /ECONNREFUSED/],
  ]) {
    for (const call of [() => quantize({ source, to: 'q8_0', output: `${root}/`, queue }), () => worker({ queue })]) {
      const { message } = await call().catch((error) => error);
      expect(message).toMatch(reason);
      expect(message).not.toContain('sesame');
    }
  }
  await using helper = await startWorker(bare, root, { BITPRESS_QUEUE_PASSWORD: PASSWORD });
  expect((await helper.stop()).status).toBe(0);
  await expect(worker({ queue: valkey.url, root: join(root, 'none') })).rejects.toThrow(/is not a folder/);
});

test('without --queue, none of the queue is loaded', async () => {
  const { root, source } = model();
  const hook = `import { registerHooks } from 'node:module';
    registerHooks({ load: (url, context, next) => (console.error(url), next(url, context)) });`;
  const env = { NODE_OPTIONS: `--import=data:text/javascript,${encodeURIComponent(hook)}` };
  const { status, stderr } = await runCli(['quantize', source, '--to', 'q8_0'], { cwd: root, env });
  expect([status, stderr.includes('dist/engine/job.js')]).toEqual([0, true]);
  expect(stderr).not.toMatch(/dist\/queue|bullmq|ioredis/);
});
