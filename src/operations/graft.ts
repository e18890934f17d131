import { matching, roleOf } from '../checkpoint/names.ts';
import { usageError } from '../runtime/errors.ts';
import { planCopy } from '../targets/copy/bundle.ts';
import { grafted } from '../targets/copy/graft.ts';
import { USUAL_SHARD_BYTES } from '../targets/folder/shards.ts';
import { type CopyOptions, type CopyResult, inputsOf, openOne, pathFor, writeCopy } from './copying.ts';
import { checkLimits, operate } from './operation.ts';

export interface GraftOptions extends CopyOptions {
  base: string;
  donor: string;
  /** Globs for the donor's tensors to take. Default: all of what `extract` wrote, or a whole model's vision tower. */
  match?: string | readonly string[] | undefined;
}

/** Writes the base with some of a donor's tensors in place of or beside its own, and a config that fits. */
export function graft(options: GraftOptions): Promise<CopyResult> {
  return operate(options, async (operation) => {
    const { maxShardSize } = checkLimits(options);
    const [base, donor] = [await openOne(options.base, operation), await openOne(options.donor, operation)];
    const all = [...donor.tensors.values()];
    const isExtract = ['manifest.json', `${donor.files[0]?.replace(/\.\w+$/, '')}.manifest.json`].some((name) =>
      donor.folder.spelling(name),
    );
    const chosen = options.match
      ? matching(all, options.match, donor.name)
      : all.filter(({ name }) => isExtract || roleOf(name) === 'vision');
    if (chosen.length === 0)
      throw usageError(`${donor.name} has no vision tower. Say which of its tensors to take, with --match.`);
    const bundle = await grafted(base, donor, chosen, operation);
    const largest = bundle.tensors.reduce((most, { bytes }) => Math.max(most, 2 * bytes), USUAL_SHARD_BYTES);
    const plan = planCopy(
      bundle,
      pathFor(options, base),
      maxShardSize ?? (base.metadata ? Number.POSITIVE_INFINITY : largest),
    );
    return writeCopy(plan, inputsOf(base, donor), options, operation);
  });
}
