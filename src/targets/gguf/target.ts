import { basename } from 'node:path';
import { readImatrix } from '../../formats/imatrix.ts';
import { LocalFile } from '../../io/local-file.ts';
import { usageError } from '../../runtime/errors.ts';
import type { Planning, Target } from '../target.ts';
import { type EditOptions, edited } from './edits.ts';
import { estimateImportances } from './estimates.ts';
import { type ImatrixOptions, matchImatrix } from './importance.ts';
import { planGguf } from './plan.ts';
import { presetNamed, presetNeedsImatrix } from './presets.ts';
import { planProjector } from './projector-plan.ts';
import { type ConversionOptions, ggufSourceOf } from './source.ts';
import { readTypeOverrides, type TypeOptions } from './type-overrides.ts';

export interface GgufOptions extends ConversionOptions, TypeOptions, EditOptions, ImatrixOptions {
  /** Accept a GGUF source that is already quantized. */
  allowRequantize?: boolean | undefined;
  /** Refuse to fall back to a larger type where a tensor's width does not suit the preset. */
  strict?: boolean | undefined;
  /** Put each tensor in the same part as a split GGUF source has it in. */
  keepSplit?: boolean | undefined;
}

/** Returns the function that makes a target of a preset's name. The targets share one reading of the model. */
export function ggufTargets(options: GgufOptions) {
  const { imatrix, allowRequantize = false, strict = false, keepSplit = false } = options;
  async function readModel({ source, context }: Planning) {
    const file = imatrix ? source.include(new LocalFile(imatrix, basename(imatrix))) : undefined;
    const matrix = file && (await readImatrix(file));
    const model = edited(await ggufSourceOf(source, options, context), options);
    return {
      model,
      overrides: await readTypeOverrides(
        options,
        source,
        model.tensors.map(({ name }) => name),
      ),
      importances: matrix && (await matchImatrix(matrix, model, options, context)),
      estimates: await estimateImportances(source.inputs(), model),
    };
  }
  if (options.includeWeights && options.excludeWeights)
    throw usageError('Give --include-weights or --exclude-weights, not both.');
  if ((options.includeWeights ?? options.excludeWeights) && !imatrix)
    throw usageError('--include-weights and --exclude-weights need --imatrix.');

  let first: string | undefined;
  return (name: string): Target | undefined => {
    const preset = presetNamed(name);
    if (!preset && name !== 'copy') return undefined;
    return {
      name: preset?.name ?? 'COPY',
      isFile: true,
      async plan({ pathFor, shared, maxShardSize, context, calibrate }) {
        if (keepSplit && maxShardSize) throw usageError('Give --keep-split or --max-shard-size, not both.');
        const { model, ...choices } = await shared(readModel);
        const path = pathFor(`${model.stem}-${preset?.name ?? 'COPY'}.gguf`);
        const importances =
          choices.importances ?? (preset && presetNeedsImatrix(preset) ? await calibrate(model, path) : undefined);
        const text = planGguf(
          model,
          preset,
          { ...choices, importances, path, maxShardSize, keepSplit, allowRequantize, strict },
          context,
        );
        // One projector serves all of a job's text models.
        first ??= name;
        return model.projector && first === name ? [text, planProjector(model.projector, path, preset)] : [text];
      },
    };
  };
}
