import { basename } from 'node:path';
import { readImatrix } from '../../formats/imatrix.ts';
import { LocalFile } from '../../io/local-file.ts';
import { usageError } from '../../runtime/errors.ts';
import type { Budget } from '../budget/budget.ts';
import type { Planning, Target } from '../target.ts';
import type { calibratedModel } from './calibrated.ts';
import { type EditOptions, edited } from './edits.ts';
import { estimateImportances } from './estimates.ts';
import { type ImatrixOptions, matchImatrix } from './importance.ts';
import { planGguf } from './plan.ts';
import { isCoarseType, presetNamed, presetNeedsImatrix } from './presets.ts';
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
  /** Move scales between neighbouring tensors so that they round better. A LoRA made for the original no longer fits. */
  foldScales?: boolean | undefined;
}

/** Returns the function that makes a target of a preset's name. The targets share one reading of the model. */
export function ggufTargets(options: GgufOptions, hasBudget: boolean) {
  const { imatrix, allowRequantize = false, strict = false, keepSplit = false, foldScales: folds = false } = options;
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

  const bySurvey = new Map<unknown, ReturnType<typeof calibratedModel>>();
  let first: string | undefined;
  return (name: string, budget?: Budget): Target | undefined => {
    const preset = presetNamed(name);
    if (!preset && name !== 'copy' && name !== 'gguf') return undefined;
    const label = preset?.name ?? budget?.label ?? (name === 'copy' ? 'COPY' : 'MIXED');
    return {
      name: label,
      isFile: true,
      async plan(planning) {
        const { pathFor, shared, maxShardSize, context, calibrate } = planning;
        if (keepSplit && maxShardSize) throw usageError('Give --keep-split or --max-shard-size, not both.');
        const { model: stated, ...choices } = await shared(readModel);
        if (name === 'gguf' && !budget && !stated.tensors.some((tensor) => choices.overrides.byName(tensor.name)))
          throw usageError(`${options.tensorTypeFile} names no tensor's type. A recipe has lines such as attn_q=q8_0.`);
        const path = pathFor(`${stated.stem}-${label}.gguf`);
        const calibrator = await planning.calibrator?.(stated);
        const survey = hasBudget || folds ? await calibrator?.survey(path) : undefined;
        const own =
          calibrator &&
          (await bySurvey.getOrInsertComputed(survey, async () =>
            (
              await import('./calibrated.ts')
            ).calibratedModel(calibrator, stated, survey, { overrides: choices.overrides, folds, hasBudget }),
          ));
        const model = own?.model ?? stated;
        const isCoarse = preset
          ? presetNeedsImatrix(preset)
          : name === 'gguf' && model.tensors.some((tensor) => isCoarseType(choices.overrides.byName(tensor.name)));
        const importances =
          own?.importances ?? choices.importances ?? (isCoarse ? await calibrate(model, path) : undefined);
        const estimates = folds ? await estimateImportances(planning.source.inputs(), model) : choices.estimates;
        const settings = { ...choices, estimates, importances, path, maxShardSize, keepSplit, allowRequantize, strict };
        const plain =
          budget && own?.sizer
            ? own.sizer(budget, settings, context)
            : name === 'gguf'
              ? (await import('./sized.ts')).planMixed(model, settings, context)
              : planGguf(model, preset, settings, context);
        const text = (await own?.steer(plain)) ?? plain;
        // One projector serves all of a job's text models.
        first ??= label;
        return model.projector && first === label ? [text, planProjector(model.projector, path, preset)] : [text];
      },
    };
  };
}
