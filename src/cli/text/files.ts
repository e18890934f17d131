import type { CopyResult } from '../../operations/copying.ts';
import type { PushReport } from '../../publish/upload.ts';
import { listOf } from '../../runtime/errors.ts';
import { formatSize } from '../../runtime/sizes.ts';
import { columns } from './columns.ts';

export function describeCopy({ files, tensorCount }: CopyResult): string {
  return [
    `Wrote ${tensorCount} tensors, bit for bit:`,
    ...columns(files.map(({ path, bytes }) => [path, formatSize(bytes)])),
  ].join('\n');
}

export function describePush({ repo, commit, uploaded, removed }: PushReport): string {
  return [
    `Pushed ${listOf(uploaded, 12)} to ${repo}.`,
    ...(removed.length > 0 ? [`Removed the stale ${listOf(removed)}.`] : []),
    commit,
  ].join('\n');
}
