import { existsSync, statSync } from 'node:fs';
import { basename, dirname, resolve } from 'node:path';
import { modelError, usageError } from '../runtime/errors.ts';
import type { Context } from '../runtime/events.ts';
import { type Folder, localFolder } from './folder.ts';

/** What a SRC argument points at: a folder, and perhaps one file in it. */
export interface Place {
  folder: Folder;
  file: string | undefined;
  /** What to call the model. */
  name: string;
  /** Present for a repo that was listed just now. `prefix` is the folder's path in it, with a closing slash. */
  repo?: { id: string; revision: string; commit: string; prefix: string };
}

export interface HubId {
  repo: string;
  name: string;
  revision: string;
  /** A file or folder within the repo, or nothing. */
  path: string;
}

/** Whether a path from a server or an id stays below the folder that it is joined to, on every system. */
export function isPlainPath(path: string): boolean {
  return !/[\\:\0]/.test(path) && path.split('/').every((part) => !['', '.', '..'].includes(part));
}

/** The folder, with its slash, and the file name. */
export function splitPath(path: string): [string, string] {
  const cut = path.lastIndexOf('/') + 1;
  return [path.slice(0, cut), path.slice(cut)];
}

function parseHubId(source: string): HubId | undefined {
  const match = /^((?:datasets\/)?\w[\w.-]*\/(\w[\w.-]*))(?:@([^:]+))?(?::(.+?)\/?)?$/.exec(source);
  if (!match) return undefined;
  const [, repo = '', name = '', revision = 'main', path = ''] = match;
  if (/\.(gguf|safetensors)$/i.test(name) && !path) return undefined;
  return isPlainPath(revision) && (!path || isPlainPath(path)) ? { repo, name, revision, path } : undefined;
}

export function localPlace(path: string): Place {
  if (!existsSync(path)) {
    throw modelError(`${path} does not exist. Give a folder, a file, or a Hub id such as owner/name.`);
  }
  const isFolder = statSync(path).isDirectory();
  const folder = resolve(isFolder ? path : dirname(path));
  // A snapshot in the Hub's cache is named after its commit; the model's name is two levels up.
  const cachedName = /models--[^\\/]+?--([^\\/]+)[\\/]snapshots[\\/][0-9a-f]{40}$/.exec(folder)?.[1];
  return {
    folder: localFolder(folder),
    file: isFolder ? undefined : basename(path),
    name: cachedName ?? (basename(folder) || 'model'),
  };
}

/** A path that exists wins over a Hub id of the same spelling. */
export async function findPlace(source: string, context: Context, resources: AsyncDisposableStack): Promise<Place> {
  if (!source) throw usageError('Give a source: a folder, a file, or a Hub id such as owner/name.');
  const id = existsSync(source) ? undefined : parseHubId(source);
  if (!id) return localPlace(source);
  const { hubPlace } = await import('./hub/repo.ts');
  return hubPlace(id, context, resources);
}
