import { isUnsignedInteger } from '../../codecs/sdnq/arrays.ts';
import { builtInOrder, dtypeOf } from '../../codecs/sdnq/dtypes.ts';
import type { FloatType } from '../../codecs/types.ts';
import type { NamedTrial } from '../../engine/run-trial.ts';
import type { ModuleSettings, SdnqConfig } from '../../formats/sdnq-config.ts';
import { usageError } from '../../runtime/errors.ts';
import { type ModulePlan, planModule } from './module-plan.ts';
import type { Candidate } from './select.ts';

function typesFrom(start: string, { weights_dtype_order: stated }: SdnqConfig): string[] {
  const order = (Array.isArray(stated) ? stated : builtInOrder(stated === 'full')).map((name) => dtypeOf(name).name);
  const first = order.indexOf(dtypeOf(start).name);
  if (first < 0)
    throw usageError(`--dynamic cannot start from ${start}, which is not in the order of types that it tries.`);
  return order.slice(first);
}

/**
 * A module's options in sdnq's order, and the trial that picks one. Each type is tried with the search and
 * then without: clipping lowers the mean error but can raise the largest, which the loss counts too.
 */
export function dynamicOptions(
  candidate: Candidate,
  settings: ModuleSettings,
  recipe: SdnqConfig,
  isDiffusers: boolean,
) {
  const start = dtypeOf(settings.weights_dtype);
  const types = typesFrom(start.name, recipe).filter(
    (name) => !settings.use_codebook || isUnsignedInteger(dtypeOf(name)),
  );
  const options = types.flatMap((name): ModulePlan[] => {
    const { format } = dtypeOf(name);
    const suitsProduct = format.kind === start.format.kind && format.bits <= Math.max(8, start.format.bits);
    const own = {
      ...settings,
      weights_dtype: name,
      ...(suitsProduct ? {} : { use_quantized_matmul: false, use_quantized_matmul_conv: false }),
    };
    return (settings.use_codebook ? [true] : [true, false]).flatMap(
      (search) => planModule(candidate, own, isDiffusers, search) ?? [],
    );
  });
  const stated = recipe.dynamic_loss_threshold ?? -1;
  const trial: NamedTrial = {
    kind: 'trial',
    name: candidate.weight.name,
    view: options[0]?.tensor.view ?? candidate.weight.view,
    candidates: options.map(({ tensor }) => tensor.encoding),
    lossWeights: [
      recipe.dynamic_loss_average_error_weight,
      recipe.dynamic_loss_max_row_error_weight,
      recipe.dynamic_loss_max_error_weight,
    ],
    threshold: stated < 0 ? (2 / Math.E) ** start.format.bits : stated,
    modelType: candidate.weight.type as FloatType,
  };
  return { options, trial };
}
