// The Hub's documented write protocol: create, preupload, Git LFS batch, storage, and one NDJSON commit.
import { hash } from 'node:crypto';
import { buffer } from 'node:stream/consumers';

const PART_BYTES = 2 ** 20;

/** Answers the requests that write. `repo` is changed as the real Hub would change it. */
export function hubWrites(repo, storageUrl: () => string) {
  const objects = new Map<string, Buffer>();
  const parts = new Map<string, Buffer>();

  function uploadAction({ oid, size }) {
    if (size <= PART_BYTES) return { href: `${storageUrl()}/whole/${oid}` };
    const urls = Array.from({ length: Math.ceil(size / PART_BYTES) }, (_, at) => [
      at + 1,
      `${storageUrl()}/part/${oid}-${at + 1}`,
    ]);
    return {
      href: `${storageUrl()}/complete`,
      header: { chunk_size: String(PART_BYTES), ...Object.fromEntries(urls) },
    };
  }

  function store(oid, bytes) {
    if (hash('sha256', bytes) !== oid) throw new Error('an upload does not match its hash');
    objects.set(oid, bytes);
  }

  function commit(lines) {
    const changed = [];
    for (const { key, value } of lines.slice(1)) {
      changed.push(`${key === 'deletedFile' ? '-' : '+'}${value.path}`);
      if (key === 'deletedFile') repo.files.delete(value.path);
      else repo.files.set(value.path, key === 'file' ? Buffer.from(value.content, 'base64') : objects.get(value.oid));
    }
    repo.commits.push({ ...lines[0].value, changed: changed.sort() });
    return { commitOid: 'c'.repeat(40), commitUrl: `https://hub.invalid/commit/${repo.commits.length}` };
  }

  const routes = {
    '/api/repos/create': (body) => {
      repo.creation = JSON.parse(body);
      repo.exists = true;
      return { url: 'https://hub.invalid/test/model' };
    },
    '/api/models/test/model/preupload/': (body) => ({
      files: JSON.parse(body).files.map(({ path }) => ({ path, uploadMode: repo.isLarge(path) ? 'lfs' : 'regular' })),
    }),
    '/test/model.git/info/lfs/objects/batch': (body) => ({
      objects: JSON.parse(body).objects.map((object) => ({
        ...object,
        actions: objects.has(object.oid) ? undefined : { upload: uploadAction(object) },
      })),
    }),
    '/whole/': (body, oid) => store(oid, body),
    '/part/': (body, key) => void parts.set(key, body),
    '/complete': (body) => {
      const { oid, parts: listed } = JSON.parse(body);
      store(oid, Buffer.concat(listed.map(({ partNumber }) => parts.get(`${oid}-${partNumber}`))));
    },
    '/api/models/test/model/commit/': (body) => commit(String(body).split('\n').map(JSON.parse)),
  };

  return async (request, response) => {
    const body = await buffer(request);
    const refusal = repo.refuse(request.url);
    const route = Object.keys(routes).find((start) => request.url.startsWith(start));
    if (refusal || !route) return response.writeHead(refusal || 404, { 'retry-after': 0 }).end();
    if (request.method === 'PUT') repo.bytesReceived += body.length;
    const answer = routes[route](body, request.url.slice(route.length)) ?? {};
    response.writeHead(200, { etag: '"part"', 'content-type': 'application/json' }).end(JSON.stringify(answer));
  };
}
