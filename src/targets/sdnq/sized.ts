import { sliced } from '../../checkpoint/view.ts';
import { byteLength } from '../../codecs/types.ts';
import { dataBytes, type Encoding } from '../../encoders/index.ts';
import type { ModuleSettings } from '../../formats/sdnq-config.ts';
import type { ModelTensor } from '../../models/model.ts';
import { product } from '../../runtime/sizes.ts';
import { predictKl, type Survey } from '../budget/survey.ts';
import { type ModulePlan, planModule } from './module-plan.ts';
import type { Candidate } from './select.ts';

const TYPES = ['uint2', 'uint3', 'uint4', 'uint5', 'uint6', 'uint7', 'uint8'];
/** Tried unless the user has chosen one. sdnq's own spend more bits on scales than on codes at two bits. */
const GROUP_SIZES = [-1, 256, 128, 64, 32];

export interface Asked {
  candidate: Candidate;
  settings: ModuleSettings;
  /** The same weights in the network, if it runs them. */
  tensor: ModelTensor | undefined;
}

/** Each module's plans, with undefined for floats, and their sizes and costs. One that cannot be measured gets the widest. */
export async function sizedOptions(asked: Asked[], survey: Survey | undefined) {
  const modules = asked.map(({ candidate, settings, tensor }) => {
    const types = tensor ? TYPES : TYPES.slice(-1);
    const sizes = tensor && settings.group_size === 0 ? GROUP_SIZES : [settings.group_size];
    const all = types.flatMap((name) =>
      sizes.flatMap(
        (size) => planModule(candidate, { ...settings, weights_dtype: name, group_size: size }, false) ?? [],
      ),
    );
    // A narrow module has the same groups at several sizes.
    const plans = new Map(all.map((plan) => [JSON.stringify(plan.tensor.encoding.layout), plan])).values().toArray();
    return { candidate, tensor, plans: [...plans, ...(tensor || plans.length === 0 ? [undefined] : [])] };
  });
  // A low-rank part would take all of a sample, and it changes every type's error alike.
  const sampled = ({ candidate, settings }: ModulePlan, rows: number) => {
    const weight = {
      ...candidate.weight,
      shape: candidate.weight.shape.with(0, rows),
      view: sliced(candidate.weight.view, 0, rows),
    };
    return planModule({ ...candidate, weight }, { ...settings, use_svd: false }, false)?.tensor.encoding as Encoding;
  };
  const trials = modules.map(({ candidate, tensor, plans }) => ({
    ...(tensor ?? { name: '', view: candidate.weight.view }),
    encodingsFor: (rows: number) => plans.flatMap((plan) => (plan ? [sampled(plan, rows)] : [])),
  }));
  const costs = survey && (await predictKl(survey, trials));
  return modules.map(({ candidate: { weight }, plans }, at) => ({
    name: weight.name,
    plans,
    options: plans.map((plan, index) => ({
      bytes: plan ? dataBytes(plan.tensor) : byteLength(weight.type, product(weight.shape)),
      cost: costs?.[at]?.[index] ?? 0,
    })),
  }));
}
