import type { Checkpoint } from '../checkpoint/checkpoint.ts';
import { readFloats } from '../checkpoint/read-floats.ts';
import { interleaved, reshaped, transposed } from '../checkpoint/view.ts';
import { type FloatType, isQuantized } from '../codecs/types.ts';
import { decodeValue, stringAt } from '../formats/gguf/values.ts';
import { Config } from '../models/config.ts';
import { familyOfArchitecture } from '../models/families/index.ts';
import type { GgufFacts } from '../models/family.ts';
import { endRules, pairRules } from '../models/model.ts';
import { ModuleMap } from '../models/modules/module-map.ts';
import { tokenizerFiles } from '../models/tokenizers/to-files.ts';
import { listOf } from '../runtime/errors.ts';
import { type Context, notify } from '../runtime/events.ts';
import type { Component } from './component.ts';
import { numbersOf, torchNameOf, type Weights, weightOf } from './weight.ts';

const DIVISORS = 'rope_freqs.weight';

/** A GGUF model of a known family as the transformers checkpoint that it was made from. */
export async function fromGguf({ name, folder, tensors, metadata = new Map() }: Checkpoint, context: Context) {
  const architecture = stringAt(metadata, 'general.architecture') ?? '';
  const family = familyOfArchitecture(architecture, name);
  const divisors = tensors.get(DIVISORS);
  const facts: GgufFacts = {
    key(key) {
      const value = metadata.get(`${architecture}.${key}`);
      return value && decodeValue(value);
    },
    has: (tensor) => tensors.has(tensor),
    ropeDivisors: divisors && (await readFloats(folder.opened.values(), numbersOf(divisors))),
  };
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
  const config = { ...general, ...ids, ...family.configOf(facts) };

  const description = family.describe(new Config(config, `The metadata of ${name}`));
  const unclaimed = new Map([...tensors].filter(([key]) => key !== DIVISORS));
  const rules = [...endRules(description, vocabularySize, tied), ...description.tensors];
  const asStored = rules.map((rule) => ({
    ...rule,
    source: rule.name,
    name: rule.source,
    shape: rule.transpose ? rule.shape.toReversed() : rule.shape,
  }));
  const weights: Weights = new Map();
  for (const { rule, tensor } of pairRules(
    asStored,
    unclaimed,
    `The tensors of ${name} do not fit the ${architecture} model that it describes.`,
  )) {
    let values = numbersOf(tensor);
    if (rule.interleave) values = interleaved(reshaped(values, tensor.shape[1] ?? 1), rule.interleave, true);
    const key = rule.name === 'lm_head.weight' ? rule.name : family.prefix + rule.name;
    weights.set(
      key,
      weightOf(
        key,
        rule.transpose ? tensor.shape.toReversed() : tensor.shape,
        rule.transpose ? transposed(values) : values,
        type,
      ),
    );
  }
  const lossy = [...types].filter(isQuantized);
  if (lossy.length > 0)
    notify(
      context,
      `${name} is already quantized (${listOf(lossy)}): the output cannot be closer to the original than that.`,
    );

  // transformers refuses a whole number where its config has a float.
  const configText = JSON.stringify(config, null, 2).replace(/("(?:\w*factor|rope_theta)": \d+)(?=,?\n)/g, '$1.0');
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
