import { z } from 'zod';
import type { Checkpoint } from '../checkpoint/checkpoint.ts';
import { checkShape, parseJson, readText } from '../io/text.ts';
import { ModuleMap } from '../models/modules/module-map.ts';
import { modelError } from '../runtime/errors.ts';
import type { Context } from '../runtime/events.ts';
import { dequantize } from './dequantize.ts';
import type { Weights } from './weight.ts';

/** One transformers or diffusers model with its config: a whole checkpoint, or one part of a pipeline. */
export interface Component {
  /** Its folder within the model's, with a closing slash, or nothing. */
  path: string;
  configLocation: string;
  /** As it was written, so that it can be written again with nothing lost. */
  configText: string;
  config: Record<string, unknown>;
  /** Fields of the config that no longer hold, with their new values. */
  changes: Record<string, unknown>;
  modules: ModuleMap;
  weights: Weights;
}

/** A PyTorch archive names a shared tensor once for each module that uses it. */
function dropTiedCopies({ tensors }: Checkpoint, weights: Weights, modules: ModuleMap): void {
  const seen = new Set<string>();
  for (const { name, file, offset, shape } of tensors.values()) {
    const place = `${file.location} ${offset} ${shape}`;
    if (seen.has(place) && name.endsWith('.weight') && modules.describe(name, shape.length).isTied)
      weights.delete(name);
    seen.add(place);
  }
}

export async function readComponent(checkpoint: Checkpoint, path: string, context: Context): Promise<Component> {
  const file = checkpoint.folder.find('config.json');
  if (!file)
    throw modelError(
      `${checkpoint.folder.label} has no config.json. Put the model's config and tokenizer files beside its weights.`,
    );
  const configText = await readText(file);
  const config = checkShape(parseJson(configText, file.location), z.record(z.string(), z.unknown()), file.location);
  const modules = new ModuleMap(config, checkpoint.tensors.keys());
  const weights = await dequantize(checkpoint, config, file.location, modules, context);
  dropTiedCopies(checkpoint, weights, modules);
  return { path, configLocation: file.location, configText, config, changes: {}, modules, weights };
}
