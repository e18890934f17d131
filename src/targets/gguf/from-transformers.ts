import { type GgufMetadata, gguf } from '../../formats/gguf/values.ts';
import { cardKeys, poolingKeys } from '../../models/card.ts';
import { Config } from '../../models/config.ts';
import { familyNamed, familyOf } from '../../models/families/index.ts';
import type { Keys } from '../../models/family.ts';
import { readModel } from '../../models/model.ts';
import { splitSides } from '../../models/sides.ts';
import { describeTokenizer } from '../../models/tokenizers/tokenizer.ts';
import { readVision } from '../../models/vision.ts';
import { listOf, modelError, usageError } from '../../runtime/errors.ts';
import { type Context, notify } from '../../runtime/events.ts';
import { userPattern } from '../../runtime/patterns.ts';
import type { Source } from '../../sources/source.ts';
import type { Weights } from '../../sources/weight.ts';
import { describeName } from './naming.ts';
import { type ConversionSettings, type GgufSource, inLayerOrder } from './source.ts';

/** Keys by their prefixes. */
function metadataOf(groups: [string, Keys][]): GgufMetadata {
  return new Map(
    groups.flatMap(([prefix, keys]) =>
      Object.entries(keys).flatMap(([key, value]) => (value ? [[`${prefix}.${key}`, value] as const] : [])),
    ),
  );
}

function without(weights: Weights, source: string | undefined, context: Context): Weights {
  if (source === undefined) return weights;
  const pattern = userPattern(source, '--drop-tensors');
  const dropped = new Set(weights.keys().filter((name) => pattern.test(name)));
  if (dropped.size === 0) throw usageError(`--drop-tensors: "${source}" matches no tensor.`);
  notify(context, `Leaving out ${listOf([...dropped], 4)}.`);
  return new Map(weights.entries().filter(([name]) => !dropped.has(name)));
}

export async function fromTransformers(
  source: Source,
  options: ConversionSettings,
  context: Context,
): Promise<GgufSource> {
  const {
    folder,
    components: [component],
  } = source;
  if (source.isPipeline || !component)
    throw modelError(
      `${folder.label} is a diffusers pipeline, which cannot be written as GGUF. Use an sdnq: or hf: target.`,
    );
  const config = new Config({ ...component.config, ...component.changes }, component.configLocation);
  const family = options.family ? familyNamed(options.family.toLowerCase()) : familyOf(config);
  const sides = splitSides(
    without(component.weights, options.dropTensors, context),
    family.prefix,
    folder.label,
    context,
  );
  const model = await readModel(family, config, sides.text, folder.label, source.inputs(), context);
  const tokenizer = options.withoutTokenizer
    ? { ggml: {}, templates: {} }
    : await describeTokenizer(folder, model, options.preTokenizer);
  const vision =
    options.mmproj === false ? undefined : await readVision(config, sides.vision, model.width, folder, context);

  const { stem, keys: nameKeys } = describeName(source.name, model.tensors);
  const about = { ...nameKeys, ...(await cardKeys(folder)) };
  const general = (architecture: string, type: string): [string, Keys] => [
    'general',
    { architecture: gguf.string(architecture), type: gguf.string(type), ...about },
  ];
  return {
    stem,
    metadata: metadataOf([
      general(model.architecture, 'model'),
      [model.architecture, { ...model.keys, ...(await poolingKeys(folder)) }],
      ['tokenizer.ggml', tokenizer.ggml],
      ['tokenizer', tokenizer.templates],
    ]),
    tensors: inLayerOrder(model.tensors),
    projector: vision && {
      metadata: metadataOf([general('clip', 'mmproj'), ['clip', vision.keys]]),
      tensors: vision.tensors,
    },
  };
}
