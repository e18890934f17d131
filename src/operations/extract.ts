import { join } from 'node:path';
import { manifestOf, manifestText } from '../checkpoint/manifest.ts';
import { matching, roleOf } from '../checkpoint/names.ts';
import { isStreamed } from '../io/streamed-file.ts';
import { usageError } from '../runtime/errors.ts';
import { bundleOf, planCopy } from '../targets/copy/bundle.ts';
import { PROCESSOR_FILE } from '../targets/copy/tower.ts';
import { wholeFile } from '../targets/folder/shards.ts';
import { type CopyOptions, type CopyResult, inputsOf, openOne, pathFor, writeCopy } from './copying.ts';
import { checkLimits, operate, type SourceOption } from './operation.ts';

export interface ExtractOptions extends SourceOption, CopyOptions {
  /** Globs for the tensors to take. Their scales come along. */
  match: string | readonly string[];
}

/** Copies some tensors bit for bit, with a manifest of where they lay. From the Hub, only their bytes are fetched. */
export function extract(options: ExtractOptions): Promise<CopyResult> {
  return operate(options, async (operation) => {
    const { maxShardSize = Number.POSITIVE_INFINITY } = checkLimits(options);
    if (!options.match?.length) throw usageError('Say which tensors to take, with --match.');
    const checkpoint = await openOne(options.source, operation);
    const tensors = matching([...checkpoint.tensors.values()], options.match, checkpoint.name);
    const hasTower = tensors.some(({ name }) => roleOf(name) === 'vision');
    const bundle = await bundleOf(
      checkpoint,
      (name) => /^(config\.json|licen[sc]e)/i.test(name) || (hasTower && PROCESSOR_FILE.test(name)),
    );
    const path = pathFor(options, checkpoint);
    const plan = planCopy({ ...bundle, tensors }, path, maxShardSize);
    const manifestPath = plan.isFolder
      ? join(path, 'manifest.json')
      : path.replace(/(\.(gguf|safetensors))?$/i, '.manifest.json');
    plan.files.push(wholeFile(manifestPath, `${manifestText(manifestOf(tensors, checkpoint.tensors.values()))}\n`));
    return writeCopy(
      plan,
      inputsOf(checkpoint).map((file) => (isStreamed(file) ? file.inRanges() : file)),
      options,
      operation,
    );
  });
}
