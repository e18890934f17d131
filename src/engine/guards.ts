// Refusals that come before a byte is written.
import { existsSync, statfsSync, statSync } from 'node:fs';
import { dirname } from 'node:path';
import { type InputFile, isRemote } from '../io/input-file.ts';
import { BitpressError, usageError } from '../runtime/errors.ts';
import { formatSize, sum } from '../runtime/sizes.ts';
import type { OutputPlan } from './plan.ts';

/** The same for every spelling of a file, and for every link to it. */
function identityOf(path: string): string | undefined {
  const stats = statSync(path, { bigint: true, throwIfNoEntry: false });
  return stats && `${stats.dev}:${stats.ino}`;
}

export function refuseHarmfulOutputs(outputs: readonly OutputPlan[], inputs: Iterable<InputFile>): void {
  const local = [...inputs].filter(({ location }) => !isRemote(location));
  const inputAt = new Map(local.map(({ location }) => [identityOf(location), location]));
  for (const { path } of outputs.flatMap(({ files }) => files)) {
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

/** Each need is a path and the bytes still to be written there. */
export function requireFreeSpace(needs: readonly { path: string; bytes: number }[]): void {
  for (const [folder, shares] of Map.groupBy(needs, ({ path }) => dirname(path))) {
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
