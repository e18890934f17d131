import type { OutputPlan } from '../../engine/plan.ts';
import { type SdnqConfig, settingsFor } from '../../formats/sdnq-config.ts';
import type { ModelTensor } from '../../models/model.ts';
import { listOf } from '../../runtime/errors.ts';
import { type Context, notify } from '../../runtime/events.ts';
import type { Component } from '../../sources/component.ts';
import type { Weight } from '../../sources/weight.ts';
import { type Budget, fitBudget } from '../budget/budget.ts';
import type { Survey } from '../budget/survey.ts';
import type { ModelFolder } from '../folder/model-folder.ts';
import { type ComponentPlan, type FolderSettings, plainTensor, planFolder } from '../folder/plan.ts';
import type { Planning } from '../target.ts';
import { dynamicOptions } from './dynamic.ts';
import { type ModulePlan, planModule } from './module-plan.ts';
import { requireUsable } from './recipe.ts';
import { savedConfig } from './saved-config.ts';
import { type Selection, selectModules } from './select.ts';
import { sizedOptions } from './sized.ts';

type Measure = Planning['measure'];

/** Parts of a pipeline that are small, and whose errors go straight into the image or sound. */
const LEFT_WHOLE = /vae|vq|vocoder|safety_checker/i;

function askedOf(component: Component, recipe: SdnqConfig) {
  const selection = LEFT_WHOLE.test(component.path)
    ? { candidates: [], skipped: [], unsure: [] }
    : selectModules(component, recipe);
  const asked = selection.candidates.map((candidate) => ({
    candidate,
    settings: settingsFor(recipe, candidate.module.spellings),
  }));
  for (const { settings } of asked) requireUsable(settings);
  return { selection, asked };
}

/** `chosen` has a plan, or undefined for floats, for each candidate. */
function componentPlan(
  component: Component,
  recipe: SdnqConfig,
  { candidates, skipped, unsure }: Selection,
  chosen: (ModulePlan | undefined)[],
): ComponentPlan {
  const plans = chosen.filter((plan) => plan !== undefined);
  const quantized = new Map(plans.map(({ tensor }) => [tensor.name, tensor]));
  const inFloats = [...skipped, ...candidates.filter((_, index) => !chosen[index]).map(({ module }) => module)];
  return {
    component,
    tensors: [...component.weights.values()].map(
      (weight) => quantized.get(weight.name) ?? plainTensor(weight, weight.type),
    ),
    editConfig(fields) {
      if (!LEFT_WHOLE.test(component.path))
        fields.quantization_config = savedConfig(recipe, plans, inFloats, component.modules, unsure.length > 0);
    },
  };
}

async function planComponent(
  component: Component,
  recipe: SdnqConfig,
  measure: Measure,
  context: Context,
): Promise<ComponentPlan> {
  const { modules, path } = component;
  const isDiffusers = modules.library === 'diffusers';
  const { selection, asked } = askedOf(component, recipe);
  const { candidates, unsure } = selection;
  let chosen: (ModulePlan | undefined)[];
  if (recipe.use_dynamic_quantization) {
    const searches = asked.map(({ candidate, settings }) => dynamicOptions(candidate, settings, recipe, isDiffusers));
    chosen = (await measure(searches.map(({ trial }) => trial))).map(
      (winner, index) => searches[index]?.options[winner],
    );
  } else chosen = asked.map(({ candidate, settings }) => planModule(candidate, settings, isDiffusers));

  const declined = candidates.filter((_, index) => !chosen[index]);
  const list = (names: string[]) =>
    listOf(
      names.map((name) => path + name),
      4,
    );
  if (unsure.length > 0)
    notify(context, `Left in floats, because their kind of module cannot be told: ${list(unsure)}.`);
  if (declined.length > 0) {
    const reason = recipe.use_dynamic_quantization
      ? 'no type keeps them within the threshold'
      : 'SDNQ cannot hold their shapes at these settings';
    notify(context, `Left in floats, because ${reason}: ${list(declined.map(({ weight }) => weight.name))}.`);
  }
  if (declined.length === chosen.length && !LEFT_WHOLE.test(path))
    notify(context, `${modules.className || 'The model'} has no module that SDNQ can quantize at these settings.`);
  return componentPlan(component, recipe, selection, chosen);
}

export async function planSdnq(
  model: ModelFolder,
  recipe: SdnqConfig,
  settings: FolderSettings,
  measure: Measure,
  context: Context,
): Promise<OutputPlan> {
  const plans: ComponentPlan[] = [];
  for (const component of model.components) plans.push(await planComponent(component, recipe, measure, context));
  return planFolder(`sdnq:${recipe.weights_dtype}`, model, plans, settings);
}

/** Measures once, and returns the function that plans for a budget. `tensorsOf` finds weights in the network. */
export async function sdnqSizer(
  model: ModelFolder,
  recipe: SdnqConfig,
  tensorsOf: (weights: Weight[]) => (ModelTensor | undefined)[],
  survey: Survey | undefined,
) {
  const component = model.components[0] as Component;
  const { selection, asked } = askedOf(component, recipe);
  const inNetwork = tensorsOf(selection.candidates.map(({ weight }) => weight));
  const tensors = await sizedOptions(
    asked.map((module, at) => ({ ...module, tensor: inNetwork[at] })),
    survey,
  );
  return (budget: Budget, settings: FolderSettings, context: Context) => {
    const planWith = (choices: number[]) => {
      const chosen = tensors.map(({ plans }, at) => plans[choices[at] as number]);
      return planFolder(`sdnq:${budget.label}`, model, [componentPlan(component, recipe, selection, chosen)], settings);
    };
    return fitBudget(budget, { tensors, isMeasured: !!survey, planWith }, context);
  };
}
