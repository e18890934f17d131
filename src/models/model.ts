import { z } from 'zod';
import { readFloats } from '../checkpoint/read-floats.ts';
import { reshaped, sizeOf, stacked, type View, valuesView } from '../checkpoint/view.ts';
import { type FloatType, isPlainFloat, type TypeName } from '../codecs/types.ts';
import { gguf } from '../formats/gguf/values.ts';
import type { InputFile } from '../io/input-file.ts';
import { modelError } from '../runtime/errors.ts';
import { type Context, notify } from '../runtime/events.ts';
import type { Weight, Weights } from '../sources/weight.ts';
import { type Config, count } from './config.ts';
import type { Description, Family, Keys } from './family.ts';
import { pairRules, shapeAfter, type TensorRule } from './rules.ts';

export interface ModelTensor {
  name: string;
  shape: number[];
  view: View;
  /** What the checkpoint's own precision is kept in. */
  floatType: FloatType;
  /** A block type that holds its values exactly. */
  exactType?: TypeName | undefined;
}

/** What a transformers checkpoint means, in llama.cpp's names and orientation. */
export interface Model {
  architecture: string;
  config: Config;
  keys: Keys;
  width: number;
  /** The number of rows in the embedding. */
  vocabularySize: number;
  tensors: ModelTensor[];
}

const HEAD = 'lm_head.weight';
const COMPARED_VALUES = 1 << 14;

/** The tensors that `rules` make of `weights`, all of which they must account for. */
export function applyRules(rules: TensorRule[], weights: Weights, subject: string): ModelTensor[] {
  return pairRules(rules, weights, subject).map(({ rule, tensors }) => {
    const opaque = tensors.find(({ type }) => !isPlainFloat(type));
    if (opaque)
      throw modelError(
        `Tensor ${opaque.name} is ${opaque.type}, which cannot be decoded. Save the model as F32, F16 or BF16.`,
      );
    const [shape, whole] = [shapeAfter(rule), stacked(tensors.map(({ view }) => view))];
    const view = reshaped(rule.change?.apply(whole) ?? whole, shape.at(-1) as number);
    return { name: rule.name, shape, view, floatType: tensors[0].type as FloatType, exactType: tensors[0].exactType };
  });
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

export function endRules({ embedding, width }: Description, vocabularySize: number, tied: boolean): TensorRule[] {
  const shape = [vocabularySize, width];
  return [
    { name: 'token_embd.weight', source: embedding, shape },
    { name: 'output.weight', source: HEAD, shape, optional: tied },
  ];
}

/** `weights` go by their names without the family's prefix. */
export async function readModel(
  family: Family,
  whole: Config,
  weights: Weights,
  label: string,
  inputs: InputFile[],
  context: Context,
): Promise<Model> {
  const config = whole.textSide();
  const description = family.describe(config, (name) => weights.get(name)?.shape);
  const { keys, width, embedding, ignored, computed = {}, notices = [] } = description;
  for (const notice of notices) notify(context, notice);

  const unclaimed = new Map(weights.entries().filter(([name]) => !ignored?.(name)));
  const head = unclaimed.get(HEAD);
  // The two levels of a vision model's config often disagree on this, and then the head's presence decides.
  const stated = [whole, config].flatMap(
    (level) => level.read({ tie_word_embeddings: z.boolean().optional() }).tie_word_embeddings ?? [],
  );
  const tied = description.tied === 'always' || (stated.length > 0 ? stated.includes(true) : description.tied);
  // Saving a tied model may keep either of its two names.
  const table = tied && head ? unclaimed.getOrInsert(embedding, head) : unclaimed.get(embedding);
  if (tied && table && head && (await looksIdentical(table, head, inputs))) unclaimed.delete(HEAD);
  if (description.tied === 'always' && unclaimed.has(HEAD))
    throw modelError(
      `${label} has an output head apart from its embedding, which llama.cpp's ${family.architecture} cannot load.`,
    );
  const { vocab_size: promised } = config.read({ vocab_size: count.optional() });
  const vocabularySize = (table ?? head)?.shape[0] ?? promised ?? 0;
  if (promised !== undefined && promised !== vocabularySize)
    notify(
      context,
      `config.json gives vocab_size ${promised}, but the embedding has ${vocabularySize} rows, which is what counts.`,
    );

  const subject = `The tensors of ${label} do not fit the ${family.architecture} model that its config describes.`;
  const tensors = applyRules(
    [...endRules(description, vocabularySize, tied), ...description.tensors],
    unclaimed,
    subject,
  );
  for (const [name, values] of Object.entries(computed))
    tensors.push({ name, shape: [values.length], view: valuesView(values), floatType: 'F32' });
  return {
    architecture: family.architecture,
    config,
    keys: { ...keys, vocab_size: gguf.u32(vocabularySize) },
    width,
    vocabularySize,
    tensors,
  };
}
