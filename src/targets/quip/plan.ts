// quip-sharp's published layout: a Llama whose layers each hold four fused modules.
import { sliced, stacked } from '../../checkpoint/view.ts';
import { CODEBOOKS, MODULES, type QuipBits, TILE_COLUMNS, TILE_ROWS } from '../../codecs/quip/codebooks.ts';
import { FACTORS, factorOf } from '../../codecs/quip/hadamard.ts';
import { isPlainFloat } from '../../codecs/types.ts';
import { type QuipEncoding, quipArrays } from '../../encoders/quip.ts';
import type { OutputPlan } from '../../engine/plan.ts';
import { listOf, modelError } from '../../runtime/errors.ts';
import { range } from '../../runtime/sizes.ts';
import type { Component } from '../../sources/component.ts';
import type { Weight } from '../../sources/weight.ts';
import type { ModelFolder } from '../folder/model-folder.ts';
import { type FolderSettings, plainTensor, planFolder } from '../folder/plan.ts';
import type { FolderTensor } from '../folder/shards.ts';
import { setDtype } from '../hf/plan.ts';

export interface QuipOptions {
  /** The most sweeps over the codes after the first rounding. Each lowers the proxy error a little. Default: 8. */
  tune?: number | undefined;
  /** Stretch each column by its input's size before rotating, as quip-sharp's `rescale_WH`. */
  rescale?: boolean | undefined;
}

type Settings = Omit<QuipEncoding, 'fused'>;

const USUAL_SWEEPS = 8;
const FIRST_MATRIX = 'self_attn.q_proj.weight';

function fusedModule(name: string, parts: Weight[], settings: Settings): FolderTensor {
  const fused = parts.map(({ view }) => view.rows);
  const unit = Math.min(...fused);
  const view = stacked(
    parts.flatMap((part) => range(part.view.rows / unit).map((at) => sliced(part.view, at * unit, unit))),
  );
  const encoding = { ...settings, fused };
  const arrays = quipArrays(encoding, view).map(({ key, ...array }) => ({ ...array, name: `${name}.${key}` }));
  return { name, shape: [view.rows, view.columns], view, encoding, arrays };
}

function requireRotatable(modules: FolderTensor[]): void {
  const faults = modules.flatMap(({ name, view: { rows, columns } }) => [
    ...(factorOf(rows) && rows % TILE_ROWS === 0 ? [] : [`${name} has ${rows} outputs`]),
    ...(factorOf(columns) && columns % TILE_COLUMNS === 0 ? [] : [`${name} has ${columns} inputs`]),
  ]);
  if (faults.length > 0)
    throw modelError(
      `QuIP# cannot rotate this model: ${listOf(faults, 4)}. A side must be a power of two times the first of ${FACTORS.join(', ')} that divides it, ` +
        `with outputs a multiple of ${TILE_ROWS} and inputs of ${TILE_COLUMNS}. Use a GGUF or SDNQ target.`,
    );
}

export function planQuip(
  model: ModelFolder,
  bits: QuipBits,
  options: QuipOptions,
  settings: FolderSettings,
): OutputPlan {
  const component = model.components[0] as Component;
  const { model_type: family } = component.config;
  if (model.isPipeline || (family !== 'llama' && family !== 'mistral'))
    throw modelError(
      `QuIP#'s layout holds Llama and Mistral models only, and this is ${family ?? 'a pipeline'}. Use a GGUF or SDNQ target.`,
    );
  const weights = new Map(component.weights);
  const bias = weights.keys().find((name) => name.endsWith('_proj.bias'));
  if (bias) throw modelError(`QuIP#'s layout has no place for ${bias}. Use a GGUF or SDNQ target.`);
  const take = (name: string) => {
    const weight = weights.get(name);
    if (!weights.delete(name))
      throw modelError(`Tensor ${name} is missing. Check that the config and every shard come from the same save.`);
    return weight as Weight;
  };
  const own = { kind: 'quip', bits, rescales: options.rescale ?? false, sweeps: options.tune ?? USUAL_SWEEPS } as const;
  const modules = [...weights.keys()]
    .filter((name) => name.endsWith(FIRST_MATRIX))
    .map((name) => name.slice(0, -FIRST_MATRIX.length))
    .flatMap((layer) =>
      Object.entries(MODULES).map(([name, parts]) =>
        fusedModule(
          layer + name,
          parts.map((part) => take(`${layer}${part}.weight`)),
          own,
        ),
      ),
    );
  requireRotatable(modules);
  const rest = [...weights.values()].map((weight) =>
    plainTensor(weight, isPlainFloat(weight.type) ? 'F16' : weight.type),
  );
  const editConfig = (fields: Record<string, unknown>) => {
    setDtype(fields, 'float16');
    fields.quip_params = {
      codebook: CODEBOOKS[bits].name,
      codebook_version: CODEBOOKS[bits].version,
      codesz: 8,
      idx_dtype: 'torch.int64',
      lora_rank: 0,
      model_version: 1,
      packsz: 8 / bits,
      rescale_WH: own.rescales,
      resid_scale_override: -1,
    };
  };
  return planFolder(`quip:${bits}`, model, [{ component, tensors: [...rest, ...modules], editConfig }], settings);
}
