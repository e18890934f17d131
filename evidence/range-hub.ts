// A read-only Hub on the loopback interface, whose files need not exist anywhere: each range is made when asked for.
import { createHash } from 'node:crypto';
import { once } from 'node:events';
import { readdirSync, readFileSync } from 'node:fs';
import { createServer, type ServerResponse } from 'node:http';
import type { AddressInfo } from 'node:net';
import { join } from 'node:path';

export const REPO = 'test/model';
const COMMIT = 'c'.repeat(40);

export interface ServedFile {
  size: number;
  /** Its bytes from `start` up to `end`, in parts. */
  range(start: number, end: number): Iterable<Uint8Array>;
}

/** May answer a request for a range in its own way, and then returns true. */
export type Mischief = (response: ServerResponse, file: ServedFile, start: number, end: number) => boolean;

export const fromBytes = (bytes: Uint8Array): ServedFile => ({
  size: bytes.length,
  range: (start, end) => [bytes.subarray(start, end)],
});

export const filesIn = (folder: string) =>
  new Map(readdirSync(folder).map((name) => [name, fromBytes(readFileSync(join(folder, name)))]));

export const rangeHeaders = ({ size }: ServedFile, start: number, end: number) => ({
  'content-range': `bytes ${start}-${end - 1}/${size}`,
  'content-length': end - start,
});

function sha256(file: ServedFile): string {
  const hash = createHash('sha256');
  for (const part of file.range(0, file.size)) hash.update(part);
  return hash.digest('hex');
}

/** A plan reads no shard whole, so for one `hashWeights` may be false: the shards are then listed with a void hash. */
export async function startRangeHub(files: ReadonlyMap<string, ServedFile>, hashWeights = true, mischief?: Mischief) {
  const tree = [...files].map(([path, file]) => {
    const oid = hashWeights || !path.endsWith('.safetensors') ? sha256(file) : '0'.repeat(64);
    return { type: 'file', path, size: file.size, lfs: { oid, size: file.size } };
  });
  let bytesServed = 0;
  const server = createServer(({ url = '', headers }, response) => {
    if (url.startsWith(`/api/models/${REPO}/revision/`)) return response.end(JSON.stringify({ id: REPO, sha: COMMIT }));
    if (url.startsWith(`/api/models/${REPO}/tree/`)) return response.end(JSON.stringify(tree));
    const file = files.get(url.replace(`/${REPO}/resolve/${COMMIT}/`, ''));
    if (!file) return response.writeHead(404).end();
    const [start = 0, last = file.size - 1] = headers.range?.match(/\d+/g)?.map(Number) ?? [];
    if (mischief?.(response, file, start, last + 1)) return response;
    response.writeHead(206, rangeHeaders(file, start, last + 1));
    for (const part of file.range(start, last + 1)) response.write(part);
    bytesServed += last + 1 - start;
    return response.end();
  }).listen(0, '127.0.0.1');
  await once(server, 'listening');
  return {
    /** Points bitpress at it, without the user's token or cache. `home` is an empty folder. */
    env: (home: string) => ({
      HF_ENDPOINT: `http://127.0.0.1:${(server.address() as AddressInfo).port}`,
      HF_HOME: home,
      HF_HUB_CACHE: home,
      HF_TOKEN: 'none',
      HF_HUB_OFFLINE: '',
      no_proxy: '127.0.0.1',
    }),
    bytesServed: () => bytesServed,
    [Symbol.dispose]: () => server.close().closeAllConnections(),
  };
}
