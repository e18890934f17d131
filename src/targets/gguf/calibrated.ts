import type { OutputPlan } from '../../engine/plan.ts';
import { gguf } from '../../formats/gguf/values.ts';
import type { Calibrator } from '../../operations/quantize-feedback.ts';
import type { Survey } from '../budget/survey.ts';
import { foldScales } from './fold-scales.ts';
import { FEEDBACK_KEY, neutralImportances } from './importance.ts';
import { ggufSizer } from './sized.ts';
import type { GgufSource } from './source.ts';
import type { TypeOverrides } from './type-overrides.ts';

/** What a calibrated job's GGUF targets share. */
export async function calibratedModel(
  calibrator: Calibrator,
  stated: GgufSource,
  found: Survey | undefined,
  { overrides, folds, hasBudget }: { overrides: TypeOverrides; folds: boolean; hasBudget: boolean },
) {
  const { network, layers, about, inputs, tokens } = calibrator.feedback;
  const { model, survey } = folds ? await foldScales(stated, network, found, inputs) : { model: stated, survey: found };
  // Each stage brings its own.
  const importances = neutralImportances(
    layers.flat().flatMap(({ tensors }) => tensors),
    about,
  );
  importances.metadata.set(FEEDBACK_KEY, gguf.string(tokens ? 'in order' : 'saved Hessians'));
  return {
    model,
    importances,
    sizer: hasBudget ? await ggufSizer(model, { overrides }, survey) : undefined,
    steer: (plan: OutputPlan) => calibrator.steer(plan, folds ? model : undefined),
  };
}
