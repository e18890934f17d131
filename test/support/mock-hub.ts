// A Hub on the loopback interface, with its storage on a second origin as the real one has.
import { createHash, hash } from 'node:crypto';
import { once } from 'node:events';
import { readdirSync, readFileSync } from 'node:fs';
import { createServer, type IncomingMessage, type RequestListener, type ServerResponse } from 'node:http';
import type { AddressInfo } from 'node:net';
import { join } from 'node:path';
import { onTestFinished, vi } from 'vitest';
import { scratch } from './files.ts';
import { hubWrites } from './hub-writes.ts';

export const COMMIT = '0123456789abcdef0123456789abcdef01234567';

export interface Reply {
  name: string;
  start: number;
  status: number;
  headers: Record<string, string | number>;
  body: Buffer;
  response: ServerResponse;
}

export async function listen(handler: RequestListener) {
  const server = createServer(handler).listen(0, '127.0.0.1');
  await once(server, 'listening');
  const close = () => server.close().closeAllConnections();
  return { server, close, url: `http://127.0.0.1:${(server.address() as AddressInfo).port}` };
}

const isLarge = (name: string) => /\.(safetensors|gguf|bin)$/.test(name);

/** Serves a folder as `test/model`. Without one, that repo does not exist until it is created. */
export async function startHub(folder?: string) {
  const files = new Map((folder ? readdirSync(folder) : []).map((name) => [name, readFileSync(join(folder, name))]));
  const tree = () =>
    [...files].map(([path, bytes]) => ({
      type: 'file',
      path,
      size: bytes.length,
      oid: createHash('sha1').update(`blob ${bytes.length}\0`).update(bytes).digest('hex'),
      lfs: isLarge(path) ? { oid: hash('sha256', bytes), size: bytes.length } : undefined,
    }));
  const state = {
    files,
    isLarge,
    exists: !!folder,
    creation: undefined,
    commits: [],
    bytesReceived: 0,
    /** May give a status to answer a write with. */
    refuse: (_path: string): unknown => false,
    requests: [] as { origin: string; path: string; authorization: string | undefined }[],
    bytesServed: 0,
    requiredToken: undefined as string | undefined,
    /** May change a reply, or return true after answering in its own way. */
    tamper: (_reply: Reply): unknown => false,
  };

  const serveFile = (name: string, request: IncomingMessage, response: ServerResponse) => {
    const bytes = files.get(name) as Buffer;
    const [start = 0, end = bytes.length - 1] = request.headers.range?.match(/\d+/g)?.map(Number) ?? [];
    const headers = { 'content-range': `bytes ${start}-${end}/${bytes.length}` };
    const reply = { name, start, status: 206, headers, body: Buffer.from(bytes.subarray(start, end + 1)), response };
    if (state.tamper(reply) === true) return;
    state.bytesServed += reply.body.length;
    response.writeHead(reply.status, reply.headers).end(reply.body);
  };
  const log = (origin: string, { url = '', headers }: IncomingMessage) =>
    state.requests.push({ origin, path: url, authorization: headers.authorization });

  const write = hubWrites(state, () => storage.url);
  const storage = await listen((request, response) => {
    log('storage', request);
    if (request.method !== 'GET') write(request, response);
    else serveFile(request.url?.slice(1) ?? '', request, response);
  });
  const hub = await listen((request, response) => {
    log('hub', request);
    const path = new URL(request.url ?? '', 'http://localhost').pathname
      .replace('/api/datasets', '/api/models')
      .replace('/datasets', '');
    const name = path.replace(new RegExp(`^/test/model/resolve/(${COMMIT}|main)/`), '');
    if (state.requiredToken && request.headers.authorization !== `Bearer ${state.requiredToken}`)
      response.writeHead(401).end();
    else if (request.method !== 'GET') write(request, response);
    else if (!state.exists) response.writeHead(404).end();
    else if (/^\/api\/models\/test\/model\/revision\/(main|v1)$/.test(path))
      response.end(JSON.stringify({ id: 'test/model', sha: COMMIT }));
    else if (path.startsWith('/api/models/test/model/tree/')) response.end(JSON.stringify(tree()));
    else if (!files.has(name)) response.writeHead(404).end();
    else if (isLarge(name)) response.writeHead(302, { location: `${storage.url}/${name}` }).end();
    else serveFile(name, request, response);
  });
  return Object.assign(state, {
    url: hub.url,
    close() {
      hub.close();
      storage.close();
    },
  });
}

/** Starts a Hub for one test, and points the product at it with an empty cache. */
export async function useHub(folder?: string) {
  const hub = await startHub(folder);
  const home = scratch();
  for (const name of Object.keys(process.env))
    if (/^(HF_|HUGGING|TRANSFORMERS_)|_proxy$/i.test(name)) vi.stubEnv(name, undefined);
  vi.stubEnv('HF_ENDPOINT', `${hub.url}/`);
  vi.stubEnv('HF_HOME', home);
  onTestFinished(() => {
    hub.close();
    vi.unstubAllEnvs();
  });
  return Object.assign(hub, { home });
}
