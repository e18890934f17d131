import type { OutputPlan } from '../../engine/plan.ts';
import { type SdnqConfig, settingsFor } from '../../formats/sdnq-config.ts';
import { listOf } from '../../runtime/errors.ts';
import { type Context, notify } from '../../runtime/events.ts';
import type { Component } from '../../sources/component.ts';
import type { ModelFolder } from '../folder/model-folder.ts';
import { type ComponentPlan, type FolderSettings, plainTensor, planFolder } from '../folder/plan.ts';
import type { Planning } from '../target.ts';
import { dynamicOptions } from './dynamic.ts';
import { type ModulePlan, planModule } from './module-plan.ts';
import { requireUsable } from './recipe.ts';
import { savedConfig } from './saved-config.ts';
import { selectModules } from './select.ts';

type Measure = Planning['measure'];

/** Parts of a pipeline that are small, and whose errors go straight into the image or sound. */
const LEFT_WHOLE = /vae|vq|vocoder|safety_checker/i;

async function planComponent(
  component: Component,
  recipe: SdnqConfig,
  measure: Measure,
  context: Context,
): Promise<ComponentPlan> {
  const { weights, modules, path } = component;
  const isDiffusers = modules.library === 'diffusers';
  const { candidates, skipped, unsure } = LEFT_WHOLE.test(path)
    ? { candidates: [], skipped: [], unsure: [] }
    : selectModules(component, recipe);
  const asked = candidates.map((candidate) => ({
    candidate,
    settings: settingsFor(recipe, candidate.module.spellings),
  }));
  for (const { settings } of asked) requireUsable(settings);
  let chosen: (ModulePlan | undefined)[];
  if (recipe.use_dynamic_quantization) {
    const searches = asked.map(({ candidate, settings }) => dynamicOptions(candidate, settings, recipe, isDiffusers));
    chosen = (await measure(searches.map(({ trial }) => trial))).map(
      (winner, index) => searches[index]?.options[winner],
    );
  } else chosen = asked.map(({ candidate, settings }) => planModule(candidate, settings, isDiffusers));

  const plans = chosen.filter((plan) => plan !== undefined);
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
  if (plans.length === 0 && !LEFT_WHOLE.test(path))
    notify(context, `${modules.className || 'The model'} has no module that SDNQ can quantize at these settings.`);

  const quantized = new Map(plans.map(({ tensor }) => [tensor.name, tensor]));
  const inFloats = [...skipped, ...declined.map(({ module }) => module)];
  return {
    component,
    tensors: [...weights.values()].map((weight) => quantized.get(weight.name) ?? plainTensor(weight, weight.type)),
    editConfig(fields) {
      if (!LEFT_WHOLE.test(path))
        fields.quantization_config = savedConfig(recipe, plans, inFloats, modules, unsure.length > 0);
    },
  };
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
