// Refusals that come before a byte is written.
import { existsSync, statfsSync, statSync } from 'node:fs';
import { type InputFile, isRemote } from '../io/input-file.ts';
import { BitpressError, usageError } from '../runtime/errors.ts';
import { formatSize, sum } from '../runtime/sizes.ts';
import type { OutputPlan } from './plan.ts';

/** The same for every spelling of a file, and for every link to it. */
function identityOf(path: string): string | undefined {
  const stats = statSync(path, { bigint: true, throwIfNoEntry: false });
  return stats && `${stats.dev}:${stats.ino}`;
}

export function refuseHarmfulOutputs(
  outputs: readonly Omit<OutputPlan, 'target' | 'tensors'>[],
  inputs: Iterable<InputFile>,
): void {
  const local = [...inputs].filter(({ location }) => !isRemote(location));
  const inputAt = new Map(local.map(({ location }) => [identityOf(location), location]));
  for (const { path, isFolder } of outputs) {
    if (isFolder && statSync(path, { throwIfNoEntry: false })?.isFile())
      throw usageError(`The output ${path} must be a folder, and is a file. Choose another.`);
  }
  for (const path of outputs.flatMap(({ files, obsolete }) => [...files.map((file) => file.path), ...obsolete])) {
    if (!existsSync(path)) continue;
    const input = inputAt.get(identityOf(path));
    if (input) throw usageError(`The output ${path} is the input ${input}. Choose another output.`);
    if (!statSync(path).isFile())
      throw usageError(`The output ${path} exists and is not a regular file. Choose another.`);
  }
}

export function refuseExisting(path: string): void {
  if (existsSync(path)) throw usageError(`${path} exists. Add --force to replace it, or choose another output.`);
}

/** Each need is a folder and the bytes still to be written there. */
export function requireFreeSpace(needs: readonly { folder: string; bytes: number }[]): void {
  const devices = new Map<string, number>();
  for (const shares of Map.groupBy(needs, ({ folder }) =>
    devices.getOrInsertComputed(folder, () => statSync(folder).dev),
  ).values()) {
    const folder = shares[0]?.folder ?? '';
    const needed = sum(shares, ({ bytes }) => bytes);
    const { bavail, bsize, blocks } = statfsSync(folder);
    // Some network and FUSE file systems report no size at all.
    if (blocks === 0 || bavail * bsize >= needed) continue;
    throw new BitpressError(
      'system',
      `${folder} has ${formatSize(bavail * bsize)} free, and ${formatSize(needed)} is still to be written. ` +
        'Free some space, or choose another place with -o.',
    );
  }
}
