import { globSync } from 'node:fs';
import { join } from 'node:path';
import { reshaped } from '../../checkpoint/view.ts';
import type { TypeName } from '../../codecs/types.ts';
import { asBlocks } from '../../encoders/index.ts';
import type { OutputPlan, PlannedFile, PlannedTensor } from '../../engine/plan.ts';
import { editPythonJson } from '../../formats/python-json.ts';
import { modelError } from '../../runtime/errors.ts';
import type { Component } from '../../sources/component.ts';
import type { Weight } from '../../sources/weight.ts';
import type { ModelFolder } from './model-folder.ts';
import { type FolderTensor, layOutShards, wholeFile } from './shards.ts';

/** What a target makes of one component. */
export interface ComponentPlan {
  component: Component;
  tensors: FolderTensor[];
  /** Changes to its config, beyond the source's own and the loss of any old quantization_config. */
  editConfig(fields: Record<string, unknown>): void;
}

export interface FolderSettings {
  path: string;
  maxShardSize: number | undefined;
}

/** Longer than any real matrix's row: a flat buffer, which can be cut anywhere. */
const LONG_ROW = 1 << 18;
/** What a loader would find in a folder and prefer to, or mix with, the new weights. */
const OLD_WEIGHTS =
  '{{model,diffusion_pytorch_model}{,-*}.safetensors{,.index.json},quantization_config.json,quantize_config.json}';

export function plainTensor({ name, shape, view: rows }: Weight, type: TypeName): FolderTensor {
  const view = rows.columns > LONG_ROW ? reshaped(rows, 1) : rows;
  return { name, shape, view, encoding: asBlocks(view, type), arrays: [{ name, type, shape }] };
}

function configText({ component, editConfig }: ComponentPlan): string {
  try {
    return editPythonJson(component.configText, (fields) => {
      for (const part of [fields, fields.text_config])
        if (part instanceof Object) Reflect.deleteProperty(part, 'quantization_config');
      for (const part of [fields, fields.text_config])
        if (part instanceof Object) Object.assign(part, component.changes);
      Reflect.deleteProperty(fields, 'quip_params');
      editConfig(fields);
    });
  } catch (error) {
    if (!(error instanceof SyntaxError)) throw error;
    throw modelError(
      `${component.configLocation} has comments or stray commas, which Python cannot load: ${error.message}.`,
    );
  }
}

/** A whole model folder: configs, side files and shards. */
export function planFolder(
  target: string,
  model: ModelFolder,
  plans: ComponentPlan[],
  { path, maxShardSize }: FolderSettings,
): OutputPlan {
  const configs = plans.map((plan) => wholeFile(join(path, plan.component.path, 'config.json'), configText(plan)));
  const sideFiles = [...model.sideFiles].map(([name, bytes]) => wholeFile(join(path, name), bytes));
  const isEntry = (file: { path: string }) =>
    Number(file.path === join(path, model.isPipeline ? 'model_index.json' : 'config.json'));
  const files = [...configs, ...sideFiles].sort((a, b) => isEntry(b) - isEntry(a));
  const tensors = plans.flatMap(({ component, tensors }) => {
    const stem = join(
      path,
      component.path,
      component.modules.library === 'diffusers' ? 'diffusion_pytorch_model' : 'model',
    );
    const shards = layOutShards(stem, tensors, maxShardSize, files.length);
    for (const file of shards.files) files.push(file);
    return shards.tensors.map((tensor) => ({ ...tensor, name: component.path + tensor.name }));
  });
  return folderPlan(
    target,
    path,
    plans.map(({ component }) => join(path, component.path)),
    files,
    tensors,
  );
}

/** Old weights in any of `folders` are obsolete, unless `files` replace them. */
export function folderPlan(
  target: string,
  path: string,
  folders: string[],
  files: PlannedFile[],
  tensors: PlannedTensor[],
): OutputPlan {
  const planned = new Set(files.map((file) => file.path));
  const obsolete = folders
    .flatMap((cwd) => globSync(OLD_WEIGHTS, { cwd }).map((name) => join(cwd, name)))
    .filter((old) => !planned.has(old));
  return { target, path, isFolder: true, files, obsolete, tensors };
}
