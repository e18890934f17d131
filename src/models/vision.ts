import { z } from 'zod';
import { gguf } from '../formats/gguf/values.ts';
import type { Folder } from '../io/folder.ts';
import { readFields } from '../io/text.ts';
import { BitpressError, modelError } from '../runtime/errors.ts';
import { type Context, notify } from '../runtime/events.ts';
import type { Weights } from '../sources/weight.ts';
import { Config } from './config.ts';
import type { Keys } from './family.ts';
import { applyRules, type ModelTensor } from './model.ts';
import { projectorOf } from './projectors/index.ts';

async function readPreprocessor(folder: Folder): Promise<Config> {
  const [own, shared] = [folder.find('preprocessor_config.json'), folder.find('processor_config.json')];
  const file = own ?? shared;
  if (!file) throw modelError(`${folder.label} has no preprocessor_config.json, which says how images are scaled.`);
  const config = new Config(await readFields(file), file.location);
  return own ? config : config.inner('image_processor');
}

/** The second file of a model that sees: its keys under `clip.`, and its tensors. */
export async function readVision(
  config: Config,
  weights: Weights,
  textWidth: number,
  folder: Folder,
  context: Context,
): Promise<{ keys: Keys; tensors: ModelTensor[] } | undefined> {
  const projector = projectorOf(config);
  if (projector && weights.size === 0)
    notify(context, 'The config describes a vision tower that the weights lack, so only the text model is written.');
  if (!projector && weights.size > 0)
    notify(context, "This model's vision or audio tower cannot be converted, so only the text model is written.");
  if (!projector || weights.size === 0) return undefined;
  try {
    const preprocessor = await readPreprocessor(folder);
    const colours = z.array(z.number()).length(3);
    const { image_mean: mean, image_std: deviation } = preprocessor.read({ image_mean: colours, image_std: colours });
    const { keys, tensors, ignored } = projector.describe(config, textWidth, preprocessor);
    const used = new Map(
      weights.entries().filter(([name]) => !ignored?.test(name) && !/\.(position_ids|inv_freq)$/.test(name)),
    );
    return {
      keys: {
        has_vision_encoder: gguf.bool(true),
        'vision.projection_dim': gguf.u32(textWidth),
        'vision.image_mean': gguf.f32s(mean),
        'vision.image_std': gguf.f32s(deviation),
        ...keys,
      },
      tensors: applyRules(
        tensors,
        used,
        `The vision tensors of ${folder.label} do not fit the tower that its config describes.`,
      ),
    };
  } catch (error) {
    throw error instanceof BitpressError && error.kind === 'model'
      ? modelError(`${error.message} --no-mmproj writes the text model alone.`)
      : error;
  }
}
