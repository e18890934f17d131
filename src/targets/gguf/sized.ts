// GGUF with a type for each tensor: chosen for a budget, or read from the recipe that such a choice leaves.
import { byteLength, type TypeName } from '../../codecs/types.ts';
import type { OutputPlan } from '../../engine/plan.ts';
import { DEFAULT_ALIGNMENT } from '../../formats/gguf/read.ts';
import type { Context } from '../../runtime/events.ts';
import { product, roundUp, sum } from '../../runtime/sizes.ts';
import { type Budget, fitBudget } from '../budget/budget.ts';
import { importanceOf, predictKl, type Survey } from '../budget/survey.ts';
import { wholeFile } from '../folder/shards.ts';
import { chooseTypes, fits, mayBeQuantized, statedType } from './mix.ts';
import { type GgufSettings, planGguf } from './plan.ts';
import { PRESETS, type Preset } from './presets.ts';
import type { GgufSource, SourceTensor } from './source.ts';

/** Left out are the types for models that were trained in them, and those that another of their size always beats. */
const CANDIDATES: TypeName[] = [
  'IQ1_S',
  'IQ1_M',
  'IQ2_XXS',
  'IQ2_XS',
  'IQ2_S',
  'Q2_K',
  'IQ3_XXS',
  'IQ3_S',
  'Q3_K',
  'IQ4_XS',
  'Q4_K',
  'Q5_K',
  'Q6_K',
];
const NARROW_CANDIDATES: TypeName[] = ['IQ4_NL', 'Q4_0', 'Q4_1', 'Q5_0', 'Q5_1'];

/** A recipe's last resort, for tensors that it does not name. */
export const WIDEST = PRESETS.find(({ name }) => name === 'Q8_0') as Preset;

function candidatesFor(tensor: SourceTensor): TypeName[] {
  const { storedType, floatType } = tensor;
  const types = [...(fits('Q4_K', tensor) ? CANDIDATES : NARROW_CANDIDATES), 'Q8_0' as const].filter((type) =>
    fits(type, tensor),
  );
  return [...types, (storedType ?? floatType) === 'BF16' ? 'BF16' : 'F16'];
}

/** A plan whose `general.file_type` names the preset of the type that holds the most weights. */
export function planMixed(model: GgufSource, settings: GgufSettings, context: Context): OutputPlan {
  const types = chooseTypes(model, WIDEST, settings.overrides, true);
  const weightsIn = ({ base }: Preset) =>
    sum(model.tensors.entries(), ([at, { shape }]) => (types[at]?.type === base ? product(shape) : 0));
  const [{ id } = WIDEST] = PRESETS.toSorted((a, b) => weightsIn(b) - weightsIn(a));
  return planGguf(model, { ...WIDEST, name: 'GGUF', id }, settings, context);
}

/** llama-quantize's --tensor-type-file: a pattern and a type on each line. */
const recipeOf = (types: Map<string, TypeName>) =>
  [...types].map(([name, type]) => `^${name.replaceAll('.', '\\.')}$=${type.toLowerCase()}\n`).join('');

/** Measures once, and returns the function that plans for a budget. Without a survey, that gives the smallest plan. */
export async function ggufSizer(
  model: GgufSource,
  { overrides }: Pick<GgufSettings, 'overrides'>,
  survey: Survey | undefined,
) {
  const isTied = !model.tensors.some(({ name }) => name === 'output.weight');
  const pinned = (tensor: SourceTensor) => statedType(tensor, overrides, isTied);
  const free = model.tensors.filter(
    (tensor) => mayBeQuantized(tensor) && !(overrides.leaveOutputTensor && tensor.name === 'output.weight'),
  );
  const typesOf = free.map((tensor) => (pinned(tensor) ? [pinned(tensor) as TypeName] : candidatesFor(tensor)));
  const estimates = new Map(
    free.flatMap(({ name }) => {
      const values = survey && importanceOf(survey, name);
      return values ? [[name, { values }]] : [];
    }),
  );
  const trials = free.map((tensor, at) => ({
    ...tensor,
    encodingsFor: () =>
      (typesOf[at] ?? [])
        .filter((type) => fits(type, tensor))
        .map((type) => ({ kind: 'blocks' as const, type, copies: false, importance: estimates.get(tensor.name) })),
  }));
  const costs = survey && (await predictKl(survey, trials));
  const tensors = free.map(({ name, shape }, at) => ({
    name,
    options: (typesOf[at] ?? []).map((type, index) => ({
      bytes: roundUp(byteLength(type, product(shape)), DEFAULT_ALIGNMENT),
      cost: costs?.[at]?.[index] ?? 0,
    })),
  }));

  return (budget: Budget, settings: GgufSettings, context: Context): OutputPlan => {
    const planWith = (choices: number[]) => {
      const types = new Map(free.map(({ name }, at) => [name, typesOf[at]?.[choices[at] as number] as TypeName]));
      const plan = planMixed(
        model,
        { ...settings, estimates, overrides: { ...overrides, byName: (name) => types.get(name) } },
        context,
      );
      const recipe = wholeFile(`${settings.path.replace(/\.gguf$/i, '')}.types.txt`, recipeOf(types));
      return { ...plan, target: `GGUF ${budget.label}`, files: [...plan.files, recipe] };
    };
    return fitBudget(budget, { tensors, isMeasured: !!survey, planWith }, context);
  };
}
