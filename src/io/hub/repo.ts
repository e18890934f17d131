import { statSync } from 'node:fs';
import { join } from 'node:path';
import { datasetInfo, listFiles, modelInfo } from '@huggingface/hub';
import { BitpressError } from '../../runtime/errors.ts';
import { type Context, notify } from '../../runtime/events.ts';
import { Folder } from '../folder.ts';
import { LocalFile } from '../local-file.ts';
import { type HubId, isPlainPath, localPlace, type Place, splitPath } from '../place.ts';
import { cachedSnapshot, isCommit, isDataset, snapshotPath } from './cache.ts';
import { BadReply, HubClient } from './client.ts';
import { HubFile } from './hub-file.ts';
import { hubSettings } from './settings.ts';

interface Listing {
  commit: string;
  files: Map<string, { size: number; hash: string }>;
}

/** Pins the revision to a commit and lists that commit's files. */
async function listRepo(client: HubClient, { repo, revision }: HubId): Promise<Listing> {
  const subject = `${repo}@${revision} (which is not a path on this machine either)`;
  const access = {
    hubUrl: client.settings.endpoint,
    fetch: ((url: string | URL) => client.get(String(url), subject)) as unknown as typeof fetch,
  };
  const about = { ...access, name: repo.split('/').slice(-2).join('/'), revision, additionalFields: ['sha' as const] };
  const { sha: commit } = await (isDataset(repo) ? datasetInfo(about) : modelInfo(about));
  if (!isCommit(commit)) throw new BadReply('the reply names no commit');
  const files: Listing['files'] = new Map();
  for await (const entry of listFiles({ ...access, repo, revision: commit, recursive: true })) {
    if (entry.type !== 'file' || !isPlainPath(entry.path)) continue;
    files.set(entry.path, { size: entry.size, hash: entry.lfs?.oid ?? entry.oid ?? '' });
  }
  return { commit, files };
}

function placeInListing(client: HubClient, id: HubId, { commit, files }: Listing): Place {
  const { cache } = client.settings;
  const [prefix, file] = files.has(id.path) ? splitPath(id.path) : [id.path && `${id.path}/`, undefined];
  const names = [...files.keys()].filter((path) => path.startsWith(prefix)).map((path) => path.slice(prefix.length));
  if (names.length === 0) throw new BitpressError('hub', `${id.repo}@${id.revision} has no ${id.path || 'files'}.`);
  const folder = new Folder(id.repo, names, (name) => {
    const path = prefix + name;
    const entry = files.get(path) as { size: number; hash: string };
    const cached = join(snapshotPath(cache, id.repo, commit), path);
    if (statSync(cached, { throwIfNoEntry: false })?.size === entry.size) return new LocalFile(cached, name);
    return new HubFile({ ...entry, name, origin: { repo: id.repo, commit, path } }, client);
  });
  return { folder, file, name: id.name, repo: { id: id.repo, revision: id.revision, commit, prefix } };
}

/** A repo's files: from the shared cache where it has them, and streamed where it does not. */
export async function hubPlace(id: HubId, context: Context, resources: AsyncDisposableStack): Promise<Place> {
  const settings = hubSettings();
  const snapshot = cachedSnapshot(settings.cache, id.repo, id.revision);
  const fromCache = (path: string) => ({ ...localPlace(join(path, id.path)), name: id.name });
  if (settings.offline) {
    if (snapshot) return fromCache(snapshot);
    throw new BitpressError('hub', `${id.repo} is neither a path nor in ${settings.cache}, and HF_HUB_OFFLINE is set.`);
  }
  const client = resources.use(new HubClient(settings, context));
  try {
    // A machine without a network should hear so in seconds.
    return placeInListing(client, id, await client.retrying(id.repo, () => listRepo(client, id), snapshot ? 2 : 6));
  } catch (error) {
    const unreachable = error instanceof BitpressError && error.cause !== undefined;
    if (!snapshot || !unreachable) throw error;
    notify(context, `The Hub could not be reached, so the cached copy of ${id.repo} is used.`);
    return fromCache(snapshot);
  }
}
