import type { Checkpoint } from '../checkpoint/checkpoint.ts';
import { readFloats } from '../checkpoint/read-floats.ts';
import { sliced } from '../checkpoint/view.ts';
import { type FloatType, isQuantized } from '../codecs/types.ts';
import { decodeValue, stringAt } from '../formats/gguf/values.ts';
import { Config } from '../models/config.ts';
import { familyOfGguf } from '../models/families/index.ts';
import type { GgufFacts } from '../models/family.ts';
import { endRules } from '../models/model.ts';
import { ModuleMap } from '../models/modules/module-map.ts';
import { pairRules, shapeAfter } from '../models/rules.ts';
import { tokenizerFiles } from '../models/tokenizers/to-files.ts';
import { listOf } from '../runtime/errors.ts';
import { type Context, notify } from '../runtime/events.ts';
import type { Component } from './component.ts';
import { numbersOf, torchNameOf, type Weights, weightOf } from './weight.ts';

const DIVISORS = 'rope_freqs.weight';

/** A GGUF model of a known family as the transformers checkpoint that it was made from. */
export async function fromGguf({ name, folder, tensors, metadata = new Map() }: Checkpoint, context: Context) {
  const architecture = stringAt(metadata, 'general.architecture') ?? '';
  const divisors = tensors.get(DIVISORS);
  const facts: GgufFacts = {
    key(key) {
      const value = metadata.get(`${architecture}.${key}`);
      return value && decodeValue(value);
    },
    has: (tensor) => tensors.has(tensor),
    ropeDivisors: divisors && (await readFloats(folder.opened.values(), numbersOf(divisors))),
  };
  const { family, fields } = familyOfGguf(architecture, facts, name);
  const types = new Set(tensors.values().map(({ type }) => type));
  const type: FloatType = types.has('F16') ? 'F16' : types.size === 1 && types.has('F32') ? 'F32' : 'BF16';
  const [modelType, [className] = []] = Object.entries(family.classes)[0] ?? [];
  const { files, ids } = tokenizerFiles(metadata, name);
  const vocabularySize = tensors.get('token_embd.weight')?.shape[0] ?? 0;
  const tied = !tensors.has('output.weight');
  const general = {
    architectures: [className],
    model_type: modelType,
    dtype: torchNameOf(type),
    vocab_size: vocabularySize,
    tie_word_embeddings: tied,
  };
  const config = { ...general, ...ids, ...fields };

  const description = family.describe(new Config(config, `The metadata of ${name}`), () => undefined);
  const unclaimed = new Map([...tensors].filter(([key]) => key !== DIVISORS));
  const rules = [...endRules(description, vocabularySize, tied), ...description.tensors];
  const asStored = rules.map((rule) => ({
    name: rule.name,
    source: rule.name,
    shape: shapeAfter(rule),
    optional: rule.optional,
  }));
  pairRules(asStored, unclaimed, `The tensors of ${name} do not fit the ${architecture} model that it describes.`);
  const weights: Weights = new Map();
  for (const { name: stored, source, shape, change } of rules) {
    const tensor = tensors.get(stored);
    if (!tensor) continue;
    const [values, sources] = [change?.undo?.(numbersOf(tensor)) ?? numbersOf(tensor), [source].flat()];
    const rows = values.rows / sources.length;
    for (const [index, bare] of sources.entries()) {
      const key = bare === 'lm_head.weight' ? bare : (family.prefix ?? 'model.') + bare;
      weights.set(key, weightOf(key, shape, sliced(values, index * rows, rows), type));
    }
  }
  const lossy = [...types].filter(isQuantized);
  if (lossy.length > 0)
    notify(
      context,
      `${name} is already quantized (${listOf(lossy)}): the output cannot be closer to the original than that.`,
    );

  // transformers refuses a whole number where its config has a float.
  const configText = JSON.stringify(config, null, 2).replace(
    /("(?:\w*(?:factor|softcapping|scale)|rope_theta)": \d+)(?=,?\n)/g,
    '$1.0',
  );
  const component: Component = {
    path: '',
    configLocation: name,
    configText,
    config,
    changes: {},
    modules: new ModuleMap(config, weights.keys()),
    weights,
  };
  return { component, sideFiles: new Map([...files].map(([path, text]) => [path, Buffer.from(text)])) };
}
