import { z } from 'zod';
import type { Checkpoint } from '../checkpoint/checkpoint.ts';
import { floatView, interleaved, transposed, type View, valuesView } from '../checkpoint/view.ts';
import { gguf } from '../formats/gguf/values.ts';
import type { StoredTensor } from '../formats/stored-tensor.ts';
import { listOf, modelError } from '../runtime/errors.ts';
import { type Context, notify } from '../runtime/events.ts';
import { KiB } from '../runtime/sizes.ts';
import { type Config, count, readConfig } from './config.ts';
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

function viewOf(tensor: StoredTensor, { transpose, interleave }: TensorRule): View {
  if (transpose) return transposed(floatView(tensor));
  if (!interleave) return floatView(tensor);
  return interleaved(floatView(tensor, tensor.shape[1] ?? 1), interleave);
}

/** Tied checkpoints often carry the embedding twice. A head that was trained apart differs everywhere. */
async function looksIdentical(a: StoredTensor, b: StoredTensor): Promise<boolean> {
  if (a.type !== b.type || a.bytes !== b.bytes) return false;
  const length = Math.min(a.bytes, 64 * KiB);
  for (const start of [0, Math.floor((a.bytes - length) / 2), a.bytes - length]) {
    const [first, second] = await Promise.all([
      a.file.read(a.offset + start, length),
      b.file.read(b.offset + start, length),
    ]);
    if (Buffer.compare(first, second) !== 0) return false;
  }
  return true;
}

function withoutPrefix({ tensors, folder }: Checkpoint, { prefix, ignored }: Family): Map<string, StoredTensor> {
  const unclaimed = new Map<string, StoredTensor>();
  for (const [name, tensor] of tensors) {
    if (ignored?.test(name)) continue;
    const bare = name.startsWith(prefix) ? name.slice(prefix.length) : name;
    if (unclaimed.has(bare))
      throw modelError(`${folder.label} holds both ${bare} and ${prefix}${bare}. Keep one of them.`);
    unclaimed.set(bare, tensor);
  }
  return unclaimed;
}

/** Pairs each rule with its tensor. All that does not fit is reported at once. */
function applyRules(rules: TensorRule[], unclaimed: Map<string, StoredTensor>, subject: string): ModelTensor[] {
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
  if (problems.length > 0) {
    const lines = problems.map(([label, names]) => `\n  ${label}: ${listOf(names, 12)}`).join('');
    throw modelError(`${subject}${lines}\nCheck that the config and every shard come from the same save.`);
  }
  return pairs.map(({ tensor, rule }) => ({
    name: rule.name,
    shape: rule.transpose ? rule.shape.toReversed() : rule.shape,
    view: viewOf(tensor, rule),
  }));
}

export async function readModel(checkpoint: Checkpoint, context: Context): Promise<Model> {
  const config = await readConfig(checkpoint.folder);
  const family = familyOf(config);
  const fields = config.read({
    vocab_size: count.optional(),
    tie_word_embeddings: z.boolean().optional(),
    quantization_config: z.object({ quant_method: z.string().default('an unnamed method') }).optional(),
  });
  if (fields.quantization_config) {
    const method = fields.quantization_config.quant_method;
    throw modelError(
      `${config.location} says that the model is already quantized (${method}). Start from the original model.`,
    );
  }
  const {
    keys,
    width,
    embedding,
    tiedByDefault,
    tensors: rules,
    computed = {},
    notices = [],
  } = family.describe(config);
  for (const notice of notices) notify(context, notice);

  const unclaimed = withoutPrefix(checkpoint, family);
  const [table, head] = [unclaimed.get(embedding), unclaimed.get(HEAD)];
  const tied = fields.tie_word_embeddings ?? tiedByDefault;
  if (tied && table && head && (await looksIdentical(table, head))) unclaimed.delete(HEAD);
  const vocabularySize = (table ?? head)?.shape[0] ?? fields.vocab_size ?? 0;
  if (fields.vocab_size !== undefined && fields.vocab_size !== vocabularySize) {
    notify(
      context,
      `config.json gives vocab_size ${fields.vocab_size}, but the embedding has ${vocabularySize} rows, which is what counts.`,
    );
  }
  const shape = [vocabularySize, width];
  const ends: TensorRule[] = [
    // Saving a tied model may keep either of its two names.
    { name: 'token_embd.weight', source: tied && !table && head ? HEAD : embedding, shape },
    { name: 'output.weight', source: HEAD, shape, optional: tied },
  ];
  const subject = `The tensors of ${checkpoint.folder.label} do not fit the ${family.architecture} model that its config describes.`;
  const tensors = applyRules([...ends, ...rules], unclaimed, subject);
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
