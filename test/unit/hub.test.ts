import * as fs from 'node:fs';
import { request } from 'node:http';
import { connect } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, beforeAll, beforeEach, expect, onTestFinished, test, vi } from 'vitest';
import { quantize } from '../../src/index.ts';
import { HubClient } from '../../src/io/hub/client.ts';
import { hubSettings } from '../../src/io/hub/settings.ts';
import { digest, scratch } from '../support/files.ts';
import { COMMIT, listen, useHub } from '../support/mock-hub.ts';
import { MIDSIZE, shardName, writeLlama, writeMixtral } from '../support/models.ts';
import { convert } from '../support/outputs.ts';

const root = fs.mkdtempSync(join(tmpdir(), 'bitpress-'));
const source = join(root, 'model');
const FIRST = shardName(0, 2);
const CHUNK = 8 * 2 ** 20;
let expected: string;
let hub: Awaited<ReturnType<typeof useHub>>;
let home: string;

beforeAll(async () => {
  writeLlama(source, { config: MIDSIZE, dtype: 'BF16', shards: 2 });
  await quantize({ source, to: 'q8_0', output: join(root, 'local.gguf') });
  expected = digest(join(root, 'local.gguf'));
});
afterAll(() => fs.rmSync(root, { recursive: true }));
beforeEach(async () => {
  hub = await useHub(source);
  home = hub.home;
});

async function expectRightBytes(id = 'test/model', options = {}) {
  const { path, notices } = await convert(id, options);
  expect(digest(options.output ?? path)).toBe(expected);
  return notices;
}

/** Tampers with the first reply that `matches`. */
function once(matches, tamper) {
  const fault = { happened: false };
  hub.tamper = (reply) => {
    if (fault.happened || !matches(reply)) return false;
    fault.happened = true;
    return tamper(reply);
  };
  return fault;
}

const secondChunk = ({ name, start }) => name === FIRST && start === CHUNK;

function fillCache() {
  const repo = join(home, 'hub', 'models--test--model');
  fs.cpSync(source, join(repo, 'snapshots', COMMIT), { recursive: true });
  fs.mkdirSync(join(repo, 'refs'));
  fs.writeFileSync(join(repo, 'refs', 'main'), COMMIT);
  return join(repo, 'snapshots', COMMIT);
}

test('a model streams once, at a pinned commit, for any number of targets, and is not stored', async () => {
  const output = scratch();
  await quantize({ source: 'test/model@v1', to: ['q8_0', 'q4_k_m', 'q6_k'], output });
  expect(digest(join(output, 'model-24M-Q8_0.gguf'))).toBe(expected);
  const size = [...hub.files.values()].reduce((total, { length }) => total + length, 0);
  expect(hub.bytesServed / size).toBeLessThan(1.03);
  expect(hub.requests.filter(({ path }) => path.includes('/resolve/') && !path.includes(COMMIT))).toEqual([]);
  expect(fs.readdirSync(home)).toEqual([]);
});

test('experts that are stacked from many tensors stream once too', async () => {
  const moe = join(scratch(), 'model');
  writeMixtral(moe, 2048);
  hub = await useHub(moe);
  expect(digest((await convert('test/model')).path)).toBe(digest((await convert(moe)).path));
  expect(hub.bytesServed / [...hub.files.values()].reduce((total, { length }) => total + length, 0)).toBeLessThan(1.03);
});

test('a file in a repo stands for its set', () => expectRightBytes(`test/model:${FIRST}`));

test.each(['variable', 'saved login'])('the token from the %s goes to the Hub and not to its storage', async (kind) => {
  hub.requiredToken = 'hf_secret';
  await expect(convert('test/model')).rejects.toThrow(/401.*set HF_TOKEN/);
  if (kind === 'variable') vi.stubEnv('HF_TOKEN', 'hf_secret');
  else fs.writeFileSync(join(home, 'token'), '\ufeffhf_secret\r\n');
  await expectRightBytes();
  const sentToStorage = hub.requests
    .filter(({ origin }) => origin === 'storage')
    .map(({ authorization }) => authorization);
  expect(new Set(sentToStorage)).toEqual(new Set([undefined]));
});

test('a malformed token is refused without being shown', async () => {
  vi.stubEnv('HF_TOKEN', 'hf_secret\nmore');
  await expect(convert('test/model')).rejects.toThrow(
    /^The Hub token holds spaces or other stray characters. Set it again.$/,
  );
});

test('an unknown repo or revision is named', async () => {
  await expect(convert('test/model@nope')).rejects.toThrow(/404 for test\/model@nope.*spelling/);
});

test('cached files are used, and one of the wrong size is streamed', async () => {
  const snapshot = fillCache();
  await expectRightBytes();
  expect(hub.bytesServed).toBe(0);
  fs.truncateSync(join(snapshot, FIRST), 1000);
  await expectRightBytes();
  expect(hub.bytesServed).toBeGreaterThan(CHUNK);
});

test('offline, the cache alone is used', async () => {
  vi.stubEnv('HF_HUB_OFFLINE', '1');
  await expect(convert('test/model')).rejects.toThrow(/HF_HUB_OFFLINE is set/);
  fillCache();
  await expectRightBytes();
  expect(hub.requests).toEqual([]);
});

test('when the Hub is down, the cache is used', async () => {
  fillCache();
  hub.close();
  expect(await expectRightBytes()).toMatch(/could not be reached/);
});

test('a proxy carries the traffic', async () => {
  let carried = 0;
  const proxy = await listen((incoming, response) => {
    carried++;
    incoming.pipe(
      request(incoming.url, { headers: incoming.headers }, (reply) =>
        reply.pipe(response.writeHead(reply.statusCode, reply.headers)),
      ),
    );
  });
  proxy.server.on('connect', ({ url }, client) => {
    carried++;
    const server = connect(Number(url.split(':')[1]), '127.0.0.1', () => client.write('HTTP/1.1 200 OK\r\n\r\n'));
    client
      .on('error', () => {})
      .pipe(server.on('error', () => {}))
      .pipe(client);
  });
  onTestFinished(proxy.close);
  vi.stubEnv('HTTP_PROXY', proxy.url);
  await expectRightBytes();
  expect(carried).toBeGreaterThan(1);
});

const FAULTS = {
  'is cut': ({ response, headers, body }) =>
    !!response
      .writeHead(206, { ...headers, 'content-length': body.length })
      .write(body.subarray(0, 999), () => response.destroy()) || true,
  'ends early without complaint': (reply) => Object.assign(reply, { body: reply.body.subarray(0, 999) }),
  'is too long': (reply) => Object.assign(reply, { body: Buffer.concat([reply.body, reply.body]) }),
  'is another range': (reply) => Object.assign(reply.headers, { 'content-range': 'bytes 0-8388607/99999999' }),
  'ignores the range': (reply) => Object.assign(reply, { status: 200, headers: {}, body: hub.files.get(FIRST) }),
  'is 429': (reply) => Object.assign(reply, { status: 429, headers: { 'retry-after': '0' } }),
  'is 503 with a page': (reply) => Object.assign(reply, { status: 503, headers: {}, body: Buffer.from('<html>') }),
  stalls: () => true,
  'has one wrong bit': ({ body }) => body.writeUInt8(body[5000] ^ 1, 5000),
  'is garbage that decodes to NaN': ({ body }) => body.fill(255),
};

test.each(Object.keys(FAULTS))('a reply that %s never becomes weights', async (name) => {
  vi.stubEnv('HF_HUB_DOWNLOAD_TIMEOUT', '2');
  const fault = once(secondChunk, FAULTS[name]);
  await expectRightBytes();
  expect(fault.happened).toBe(true);
});

test('a wrong side file is fetched again', async () => {
  const fault = once(
    ({ name }) => name === 'config.json',
    ({ body }) => body.write('9', body.indexOf('128')),
  );
  await expectRightBytes();
  expect(fault.happened).toBe(true);
});

test('a header that was wrong at planning is caught by the stream', async () => {
  // Two tensors of one shape trade names, which leaves a header that is valid and wrong.
  const swap = (text) => text.replace(/[qo](?=_proj)/g, (letter) => (letter === 'q' ? 'o' : 'q'));
  const fault = once(
    ({ name }) => name === FIRST,
    ({ body }) => body.write(swap(body.toString('latin1')), 'latin1'),
  );
  expect(await expectRightBytes()).toMatch(/Fetching it again/);
  expect(fault.happened).toBe(true);
});

test('content that is always wrong gives an error and no output', async () => {
  hub.tamper = (reply) => secondChunk(reply) && reply.body.fill(0, 100, 200);
  const output = join(scratch(), 'out.gguf');
  await expect(convert('test/model', { output })).rejects.toThrow(/does not match its published hash/);
  expect(fs.existsSync(output)).toBe(false);
});

async function interruptAt(share, output) {
  const stop = new AbortController();
  const onEvent = (event) => event.type === 'progress' && event.done > share * event.total && stop.abort();
  await expect(convert('test/model', { output, threads: 1, onEvent, signal: stop.signal })).rejects.toThrow(/abort/);
}

test('wrong bytes from a run that was stopped are caught by the run that resumes it', async () => {
  const output = join(scratch(), 'out.gguf');
  once(
    ({ name, start, body }) => name === FIRST && start === 0 && body.length === CHUNK,
    ({ body }) => body.fill(0, 2e6, 2e6 + 64),
  );
  await interruptAt(0.1, output);
  expect(await expectRightBytes('test/model', { output })).toMatch(/Fetching it again/);
});

test('a resumed job does not stream a shard that was already verified', async () => {
  const output = join(scratch(), 'out.gguf');
  await interruptAt(0.7, output);
  hub.bytesServed = 0;
  expect(await expectRightBytes('test/model', { output })).toMatch(/Resuming/);
  expect(hub.bytesServed).toBeLessThan(hub.files.get(shardName(1, 2)).length + 2e6);
});

test('a server that never honours ranges is given up on, with the reason', async () => {
  hub.tamper = FAULTS['ignores the range'];
  await using client = new HubClient(
    { ...hubSettings(), backOffMs: 0 },
    { signal: new AbortController().signal, emit() {} },
  );
  const file = {
    url: `${hub.url}/test/model/resolve/${COMMIT}/${FIRST}`,
    location: FIRST,
    size: hub.files.get(FIRST).length,
  };
  await expect(client.range(file, 0, 8)).rejects.toThrow(/asked for bytes 0-7\/\d+ and got the whole file/);
});
