import { z } from 'zod';
import { readFloats } from '../checkpoint/read-floats.ts';
import { interleaved, reshaped, sizeOf, transposed, type View, valuesView } from '../checkpoint/view.ts';
import { isPlainFloat } from '../codecs/types.ts';
import { gguf } from '../formats/gguf/values.ts';
import type { InputFile } from '../io/input-file.ts';
import { listOf, modelError } from '../runtime/errors.ts';
import { type Context, notify } from '../runtime/events.ts';
import type { Weight, Weights } from '../sources/weight.ts';
import { type Config, count } from './config.ts';
import { familyOf } from './families/index.ts';
import type { Description, Family, TensorRule } from './family.ts';

export interface ModelTensor {
  name: string;
  shape: number[];
  view: View;
}

/** What a transformers checkpoint means, in llama.cpp's names and orientation. */
export interface Model {
  architecture: string;
  config: Config;
  keys: Description['keys'];
  /** The number of rows in the embedding. */
  vocabularySize: number;
  tensors: ModelTensor[];
}

const HEAD = 'lm_head.weight';
const COMPARED_VALUES = 1 << 14;

function viewOf({ name, type, view, shape }: Weight, { transpose, interleave }: TensorRule): View {
  if (!isPlainFloat(type))
    throw modelError(`Tensor ${name} is ${type}, which cannot be decoded. Save the model as F32, F16 or BF16.`);
  if (transpose) return transposed(view);
  return interleave ? interleaved(reshaped(view, shape[1] ?? 1), interleave) : view;
}

/** Tied checkpoints often carry the embedding twice. A head that was trained apart differs everywhere. */
async function looksIdentical(a: Weight, b: Weight, inputs: InputFile[]): Promise<boolean> {
  if (String(a.shape) !== String(b.shape) || ![a, b].every(({ type }) => isPlainFloat(type))) return false;
  const length = Math.min(sizeOf(a.view), COMPARED_VALUES);
  for (const share of [0, 0.5, 1]) {
    const start = Math.floor(share * (sizeOf(a.view) - length));
    const [first, second] = [
      await readFloats(inputs, a.view, start, length),
      await readFloats(inputs, b.view, start, length),
    ];
    if (first.some((value, at) => value !== second[at])) return false;
  }
  return true;
}

function withoutPrefix(weights: Weights, { prefix, ignored }: Family, label: string): Weights {
  const unclaimed: Weights = new Map();
  for (const [name, weight] of weights) {
    if (ignored?.test(name)) continue;
    const bare = name.startsWith(prefix) ? name.slice(prefix.length) : name;
    if (unclaimed.has(bare)) throw modelError(`${label} holds both ${bare} and ${prefix}${bare}. Keep one of them.`);
    unclaimed.set(bare, weight);
  }
  return unclaimed;
}

export function endRules({ embedding, width }: Description, vocabularySize: number, tied: boolean): TensorRule[] {
  const shape = [vocabularySize, width];
  return [
    { name: 'token_embd.weight', source: embedding, shape },
    { name: 'output.weight', source: HEAD, shape, optional: tied },
  ];
}

/** Pairs each rule with its tensor. All that does not fit is reported at once. */
export function pairRules<Tensor extends { name: string; shape: number[] }>(
  rules: TensorRule[],
  unclaimed: Map<string, Tensor>,
  subject: string,
) {
  const missing: string[] = [];
  const misshapen: string[] = [];
  const pairs = rules.flatMap((rule) => {
    const tensor = unclaimed.get(rule.source);
    unclaimed.delete(rule.source);
    if (!tensor && !rule.optional) missing.push(rule.source);
    if (tensor && String(tensor.shape) !== String(rule.shape))
      misshapen.push(`${tensor.name} is [${tensor.shape}], not [${rule.shape}]`);
    return tensor ? [{ tensor, rule }] : [];
  });
  const unknown = [...unclaimed.values()].map(({ name }) => name);
  const problems = Object.entries({ Missing: missing, 'Wrong shape': misshapen, Unknown: unknown }).filter(
    ([, names]) => names.length > 0,
  );
  if (problems.length === 0) return pairs;
  const lines = problems.map(([label, names]) => `\n  ${label}: ${listOf(names, 12)}`).join('');
  throw modelError(`${subject}${lines}\nCheck that the config and every shard come from the same save.`);
}

export async function readModel(
  config: Config,
  weights: Weights,
  label: string,
  inputs: InputFile[],
  context: Context,
): Promise<Model> {
  const family = familyOf(config);
  const fields = config.read({ vocab_size: count.optional(), tie_word_embeddings: z.boolean().optional() });
  const description = family.describe(config);
  const { keys, embedding, computed = {}, notices = [] } = description;
  for (const notice of notices) notify(context, notice);

  const unclaimed = withoutPrefix(weights, family, label);
  const head = unclaimed.get(HEAD);
  const tied = fields.tie_word_embeddings ?? description.tiedByDefault;
  // Saving a tied model may keep either of its two names.
  const table = tied && head ? unclaimed.getOrInsert(embedding, head) : unclaimed.get(embedding);
  if (tied && table && head && (await looksIdentical(table, head, inputs))) unclaimed.delete(HEAD);
  const vocabularySize = (table ?? head)?.shape[0] ?? fields.vocab_size ?? 0;
  if (fields.vocab_size !== undefined && fields.vocab_size !== vocabularySize) {
    notify(
      context,
      `config.json gives vocab_size ${fields.vocab_size}, but the embedding has ${vocabularySize} rows, which is what counts.`,
    );
  }
  const subject = `The tensors of ${label} do not fit the ${family.architecture} model that its config describes.`;
  const tensors = pairRules(
    [...endRules(description, vocabularySize, tied), ...description.tensors],
    unclaimed,
    subject,
  ).map(({ tensor, rule }) => ({
    name: rule.name,
    shape: rule.transpose ? rule.shape.toReversed() : rule.shape,
    view: viewOf(tensor, rule),
  }));
  for (const [name, values] of Object.entries(computed))
    tensors.push({ name, shape: [values.length], view: valuesView(values) });
  return {
    architecture: family.architecture,
    config,
    keys: { ...keys, vocab_size: gguf.u32(vocabularySize) },
    vocabularySize,
    tensors,
  };
}
