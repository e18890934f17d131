import { modelError } from '../runtime/errors.ts';
import { formatSize } from '../runtime/sizes.ts';
import type { InputFile } from './input-file.ts';

/** Stops at the small text that a git clone leaves where a large file belongs. */
export function refuseLfsPointer(file: InputFile, start: Uint8Array): void {
  if (file.size > 1024) return;
  const size = /^version https:\/\/\S*git-lfs.*\nsize (\d+)/s.exec(new TextDecoder().decode(start))?.[1];
  if (size === undefined) return;
  throw modelError(
    `${file.location} is a Git LFS pointer, not the ${formatSize(Number(size))} file that it stands for. ` +
      'Run "git lfs pull" in its folder, or give the Hub id instead.',
  );
}
