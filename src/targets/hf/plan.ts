import { type FloatType, isPlainFloat } from '../../codecs/types.ts';
import type { OutputPlan } from '../../engine/plan.ts';
import { torchNameOf } from '../../sources/weight.ts';
import type { ModelFolder } from '../folder/model-folder.ts';
import { type FolderSettings, plainTensor, planFolder } from '../folder/plan.ts';

/** Inner configs name a dtype too, and transformers obeys each. */
export function setDtype(fields: unknown, name: string | undefined): void {
  if (!(fields instanceof Object) || Array.isArray(fields) || Object.isFrozen(fields)) return;
  for (const [key, value] of Object.entries(fields)) {
    if (key === 'dtype' || key === 'torch_dtype') Object.assign(fields, { [key]: name });
    else if (key.endsWith('_config')) setDtype(value, name);
  }
}

/** A plain checkpoint with every float tensor in one type. */
export function planPlain(target: string, model: ModelFolder, type: FloatType, settings: FolderSettings): OutputPlan {
  const plans = model.components.map((component) => ({
    component,
    tensors: [...component.weights.values()].map((weight) =>
      plainTensor(weight, isPlainFloat(weight.type) ? type : weight.type),
    ),
    editConfig(fields: Record<string, unknown>) {
      if (component.modules.library === 'transformers' && !('torch_dtype' in fields)) fields.dtype = '';
      setDtype(fields, torchNameOf(type));
    },
  }));
  return planFolder(target, model, plans, settings);
}
