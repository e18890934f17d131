import type { Folder } from '../io/folder.ts';
import { listOf, modelError } from '../runtime/errors.ts';

/** Files that belong together by name: `stem-00001-of-00003.ext` and its siblings, or one file alone. */
export interface ShardSet {
  stem: string;
  /** The files that are there, in order. */
  names: string[];
  missing: string[];
}

const SHARD_NAME = /^(.*)([-_])(\d{1,6})(-of-(\d{1,6})\.[a-z]+)$/i;
const MOST_SHARDS = 65535;

function setOf(folder: Folder, member: string): ShardSet {
  const match = SHARD_NAME.exec(member);
  if (!match) return { stem: member.replace(/\.[^.]+$/, ''), names: [member], missing: [] };
  const [, stem = '', dash, number = '', tail, count] = match;
  if (Number(count) > MOST_SHARDS) throw modelError(`${member} claims more shards than the limit of ${MOST_SHARDS}.`);
  const nameOf = (index: number) => `${stem}${dash}${String(index).padStart(number.length, '0')}${tail}`;
  const expected = Array.from({ length: Number(count) }, (_, index) => nameOf(index + 1));
  // Some publishers count from zero, and end either at the stated number or one before it.
  if (folder.spelling(nameOf(0))) {
    if (!folder.spelling(nameOf(Number(count)))) expected.pop();
    expected.unshift(nameOf(0));
  }
  return {
    stem,
    names: expected.flatMap((name) => folder.spelling(name) ?? []),
    missing: expected.filter((name) => !folder.spelling(name)),
  };
}

/** The sets among the folder's own files with this extension. */
export function shardSets(folder: Folder, extension: string): ShardSet[] {
  const names = folder.names.filter((name) => name.toLowerCase().endsWith(extension) && !name.includes('/'));
  const groups = Map.groupBy(names, (name) => name.toLowerCase().replace(SHARD_NAME, '$1$2#$4'));
  return [...groups.values()].map(([first = '']) => setOf(folder, first));
}

export function missingShards(folder: Folder, missing: string[]): Error {
  return modelError(`${folder.label} lacks ${listOf(missing)}. Fetch the missing files and run the command again.`);
}

/** The whole set that a file belongs to. */
export function completeSetOf(folder: Folder, member: string): ShardSet {
  const set = setOf(folder, member);
  if (set.missing.length > 0) throw missingShards(folder, set.missing);
  return set;
}

/** The one complete set among the candidates. */
export function onlySet(folder: Folder, candidates: ShardSet[]): ShardSet {
  const complete = candidates.filter(({ missing }) => missing.length === 0);
  const [only] = complete;
  if (!only) throw missingShards(folder, candidates[0]?.missing ?? []);
  if (complete.length === 1) return only;
  const firsts = complete.map(({ names }) => names[0] ?? '');
  throw modelError(
    `${folder.label} holds several sets of weights: ${listOf(firsts, 30)}. ` +
      'Name one file of the set that you mean, as FOLDER/FILE or owner/name:FILE.',
  );
}
