import { hash } from 'node:crypto';
import { existsSync, rmSync } from 'node:fs';
import { basename, resolve } from 'node:path';
import { examine, readingThreads } from '../checks/examine.ts';
import { type Fault, isMendable } from '../checks/fault.ts';
import { lenientOpener } from '../checks/gguf-splits.ts';
import { finishSwap, stagingFolder, swapIn } from '../io/swap.ts';
import { usageError } from '../runtime/errors.ts';
import { notify } from '../runtime/events.ts';
import { planMending } from '../targets/copy/mend.ts';
import { findOne, inputsOf, writeCopy } from './copying.ts';
import { checkLimits, type LimitOptions, operate, type SourceOption, type Watched } from './operation.ts';

export interface RepairOptions extends SourceOption, LimitOptions, Watched {
  /** Write a whole repaired copy here. Without it, a local model is repaired where it is. */
  output?: string | undefined;
  /** For a Hub id: commit the files that change. */
  push?: boolean | undefined;
  force?: boolean | undefined;
}

export interface RepairResult {
  changes: string[];
  /** The faults that need data which is lost. */
  unmended: Fault[];
  /** The files that were written or committed. */
  files: string[];
  /** Where the replaced files are kept, after a repair in place. */
  originals?: string | undefined;
  commit?: string | undefined;
  notices: string[];
}

/** Mends the faults that need no lost data, and names the rest. */
export function repair(options: RepairOptions): Promise<RepairResult> {
  return operate(options, async (operation): Promise<Omit<RepairResult, 'notices'>> => {
    const { source, output, push } = options;
    const threads = readingThreads(checkLimits(options));
    let place = await findOne(source, operation);
    const inPlace = !output && !push;
    if (push && (output || !place.repo))
      throw usageError(
        '--push repairs a Hub repo where it is: give its id, and no -o. "bitpress push" uploads a local model.',
      );
    if (inPlace && (place.repo || !existsSync(source) || /[\\/]snapshots[\\/][0-9a-f]{40}/.test(place.folder.label)))
      throw usageError(
        "This model is on the Hub or in the Hub's cache. Add --push to repair the repo, or -o for a repaired copy.",
      );
    if (inPlace && finishSwap(place.folder.label)) {
      notify(operation, 'Finished putting the files of an earlier repair in place.');
      place = await findOne(source, operation);
    }
    const publisher =
      push && place.repo
        ? (await import('../publish/publisher.ts')).openPublisher(place.repo.id, operation)
        : undefined;
    if (place.repo)
      notify(operation, 'Only headers and configs are checked here. "bitpress verify" reads every value.');

    const splits: Fault[] = [];
    const {
      faults: others,
      checkpoint,
      component,
    } = await examine(place, place.repo ? undefined : threads, operation, lenientOpener(splits));
    const faults = [...splits, ...others];
    // Its shards are pickles, which are never written.
    const isPickled = checkpoint?.files.some((name) => /\.(bin|pth?)$/i.test(name));
    const canMend = (fault: Fault) => isMendable(fault) && !(isPickled && ['prefix', 'stranded'].includes(fault.kind));
    const unmended = faults.filter((fault) => !canMend(fault));
    if (!checkpoint || (isPickled && unmended.some(isMendable))) return { changes: [], unmended: faults, files: [] };

    const staging = inPlace
      ? stagingFolder(place.folder.label)
      : resolve(output ?? `.bitpress-repair-${hash('sha256', source).slice(0, 8)}`);
    const { plan, removed, changes } = await planMending({ checkpoint, component, faults }, staging, !!output);
    const names = plan.files.map(({ path }) => basename(path));
    if (names.length > 0)
      await writeCopy(plan, inputsOf(place), { ...options, force: options.force || !output }, operation);
    if (output) return { changes, unmended, files: plan.files.map(({ path }) => path) };
    if (changes.length === 0) return { changes, unmended, files: [] };
    if (!publisher || !place.repo)
      return { changes, unmended, files: names, originals: swapIn(place.folder.label, names, removed) };

    const { prefix, revision, commit: parent } = place.repo;
    const uploads = new Map(plan.files.map(({ path }) => [prefix + basename(path), path]));
    const commit = await publisher.commit({
      title: 'Repair with bitpress',
      description: changes.join('\n'),
      uploads,
      removed: removed.map((name) => prefix + name),
      revision,
      parent,
    });
    rmSync(staging, { recursive: true, force: true });
    return { changes, unmended, files: names, commit };
  });
}
