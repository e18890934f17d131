import { usageError } from '../runtime/errors.ts';
import { bundleOf, planCopy } from '../targets/copy/bundle.ts';
import { type CopyOptions, type CopyResult, inputsOf, openOne, pathFor, writeCopy } from './copying.ts';
import { checkLimits, operate, type SourceOption } from './operation.ts';

export interface SplitOptions extends SourceOption, CopyOptions {
  maxShardSize: number | string;
}

/** Writes a model again in files of at most a given size: llama.cpp's numbered parts, or shards with an index. */
export function split(options: SplitOptions): Promise<CopyResult> {
  return operate(options, async (operation) => {
    const { maxShardSize } = checkLimits(options);
    if (!maxShardSize) throw usageError('Give the size of the parts, with --max-shard-size.');
    const checkpoint = await openOne(options.source, operation);
    const plan = planCopy(await bundleOf(checkpoint), pathFor(options, checkpoint), maxShardSize);
    return writeCopy(plan, inputsOf(checkpoint), options, operation);
  });
}
