import { z } from 'zod';
import { readTensorFile } from '../checkpoint/indexed-checkpoint.ts';
import { derived, reshaped, sizeOf, transposed } from '../checkpoint/view.ts';
import { type FloatType, isPlainFloat } from '../codecs/types.ts';
import type { StoredTensor } from '../formats/stored-tensor.ts';
import type { Folder } from '../io/folder.ts';
import { readJson } from '../io/text.ts';
import { listOf, modelError } from '../runtime/errors.ts';
import type { Component } from './component.ts';
import { numbersOf, type Weight, weightOf } from './weight.ts';

const off = (what: string) => z.literal(false, `${what} cannot be merged`).nullish();
const adapterSchema = z.object({
  peft_type: z.literal('LORA', 'only LoRA adapters can be merged'),
  lora_alpha: z.number().default(8),
  alpha_pattern: z.record(z.string(), z.number()).nullish(),
  use_rslora: z.boolean().default(false),
  use_dora: off('a DoRA adapter'),
  lora_bias: off("a bias on the adapter's own output"),
  layer_replication: z.null('replicated layers cannot be merged').optional(),
  alora_invocation_tokens: z.null('an activated LoRA cannot be merged').optional(),
});

type Adapter = z.infer<typeof adapterSchema>;

const PAIR = /^(.*)\.lora_(embedding_)?([AB])(\.weight)?$/;

/** W + factor * B * A. Embeddings and GPT-2's Conv1D are stored the other way round. */
function withPair(weight: Weight, path: string, [a, b]: StoredTensor[], isTurned: boolean, adapter: Adapter): Weight {
  if (!a || !b) throw modelError(`The adapter has only one of lora_A and lora_B for ${path}.`);
  const rank = a.shape[0] ?? 0;
  const [down, up] = [reshaped(numbersOf(a), sizeOf(numbersOf(a)) / rank), reshaped(numbersOf(b), b.shape[1] ?? 1)];
  const [left, right] = isTurned ? [transposed(down), transposed(up)] : [up, down];
  if (up.columns !== rank || left.rows !== weight.shape[0] || left.rows * right.columns !== sizeOf(weight.view)) {
    throw modelError(
      `The adapter's pair for ${path} is [${b.shape}] by [${a.shape}], but the weight is [${weight.shape}]. It was made for another model.`,
    );
  }
  const [, alpha = adapter.lora_alpha] =
    Object.entries(adapter.alpha_pattern ?? {}).find(
      ([end]) => `.${path}`.endsWith(`.${end.replaceAll('\\.', '.')}`) || end === `^${path}`,
    ) ?? [];
  const factor = alpha / (adapter.use_rslora ? Math.sqrt(rank) : rank);
  const merged = derived('lowRank', reshaped(weight.view, right.columns), { up: left, down: right, factor });
  return weightOf(weight.name, weight.shape, merged, weight.type as FloatType);
}

/** An adapter changes the head and the embedding apart, so a model that shares them needs a head of its own. */
function untieHead(component: Component, touched: string[]): void {
  const { weights, modules, changes } = component;
  const embedding = [...weights.values()].find(({ name }) =>
    /(embed_tokens|wte|shared|word_embeddings)\.weight$/.test(name),
  );
  const touchesEnds = touched.some((name) => /(^|\.)(lm_head|embed_tokens|wte|shared|word_embeddings)\./.test(name));
  if (!touchesEnds || !embedding || !modules.tiesHead) return;
  if (![...weights.keys()].some((name) => name.endsWith('lm_head.weight')))
    weights.set('lm_head.weight', { ...embedding, name: 'lm_head.weight' });
  changes.tie_word_embeddings = false;
}

/** Merges a PEFT adapter: its low-rank pairs are added, and its whole tensors replace the model's. */
export async function mergeLora(component: Component, folder: Folder): Promise<void> {
  const adapter = await readJson(folder.require('adapter_config.json'), adapterSchema);
  const odd = Object.keys(adapter.alpha_pattern ?? {}).find((end) => /[^\w.^]/.test(end.replaceAll('\\.', '.')));
  if (odd)
    throw modelError(
      `${folder.label}: the alpha_pattern "${odd}" is a regular expression, which is not supported. List the modules by name.`,
    );
  const stored = await readTensorFile(
    folder.find('adapter_model.bin') && !folder.spelling('adapter_model.safetensors')
      ? folder.require('adapter_model.bin')
      : folder.require('adapter_model.safetensors'),
  );
  const tensors = stored.map((tensor) => ({
    ...tensor,
    name: tensor.name.replace(/^base_model\.model\./, '').replace('.base_layer.', '.'),
  }));
  untieHead(
    component,
    tensors.map(({ name }) => name),
  );

  // An adapter uses the names that the model has once it is loaded.
  const { weights, modules } = component;
  const keyOf = new Map(
    [...weights.keys()].flatMap((key) => modules.spellingsOf(key).map((name) => [name, key] as const)),
  );
  const groups = Map.groupBy(tensors, ({ name }) => PAIR.exec(name)?.[1]);
  const [whole = [], unmatched] = [groups.get(undefined), [] as string[]];
  const find = (name: string) => {
    const weight = weights.get(keyOf.get(name) ?? '');
    if (weight && isPlainFloat(weight.type)) return weight;
    unmatched.push(name);
    return undefined;
  };
  for (const tensor of whole) {
    const weight = find(tensor.name);
    if (weight && String(weight.shape) !== String(tensor.shape)) {
      throw modelError(
        `The adapter replaces ${tensor.name} with [${tensor.shape}], but the model's is [${weight.shape}]. Resize the model and its tokenizer first.`,
      );
    }
    if (weight) weights.set(weight.name, { ...weight, view: numbersOf(tensor) });
  }
  for (const [path, pair] of groups) {
    const weight = path === undefined ? undefined : find(`${path}.weight`);
    if (!weight || path === undefined) continue;
    const isTurned =
      !!pair[0]?.name.includes('.lora_embedding_') || modules.describe(weight.name, 2).kind === 'transposedLinear';
    weights.set(
      weight.name,
      withPair(
        weight,
        path,
        pair.toSorted((a, b) => (a.name < b.name ? -1 : 1)),
        isTurned,
        adapter,
      ),
    );
  }
  if (unmatched.length > 0)
    throw modelError(`The model has no place for the adapter's ${listOf(unmatched)}. It was made for another model.`);
}
