import { existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';

export const isCommit = (revision: string) => /^[0-9a-f]{40}$/.test(revision);

/** A dataset's id is `datasets/owner/name`, as in its addresses. */
export const isDataset = (repo: string) => repo.split('/').length === 3;

const repoPath = (cache: string, repo: string) =>
  join(cache, (isDataset(repo) ? repo : `models/${repo}`).replaceAll('/', '--'));

/** Where the shared cache keeps, or would keep, a commit's files. */
export function snapshotPath(cache: string, repo: string, commit: string): string {
  return join(repoPath(cache, repo), 'snapshots', commit);
}

/** The snapshot that the cache last saw at a revision. */
export function cachedSnapshot(cache: string, repo: string, revision: string): string | undefined {
  const ref = join(repoPath(cache, repo), 'refs', revision);
  const commit = isCommit(revision) || !existsSync(ref) ? revision : readFileSync(ref, 'utf8').trim();
  const path = snapshotPath(cache, repo, commit);
  return isCommit(commit) && existsSync(path) ? path : undefined;
}
