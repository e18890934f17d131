// Faults that headers and side files show.
import type { Checkpoint } from '../checkpoint/checkpoint.ts';
import { isTokenTable } from '../checkpoint/names.ts';
import { isQuantized } from '../codecs/types.ts';
import { numberAt, stringAt } from '../formats/gguf/values.ts';
import type { TokenizerOutline } from '../models/tokenizers/outline.ts';
import { listOf } from '../runtime/errors.ts';
import { range, sum } from '../runtime/sizes.ts';
import type { Fault } from './fault.ts';

export function indexFaults({ index, tensors, folder }: Checkpoint): Fault[] {
  const fault = (message: string): Fault[] => [{ kind: 'index', message }];
  const shards = new Set(tensors.values().map(({ file }) => file.name));
  if (!index)
    return shards.size > 1
      ? fault(`${folder.label} has ${shards.size} shards and no index, so transformers cannot find them.`)
      : [];
  const names = [...new Set([...tensors.keys(), ...index.shardOf.keys()])];
  const lost = names.filter((name) => !tensors.has(name));
  const misplaced = names.filter(
    (name) => tensors.has(name) && index.shardOf.get(name) !== tensors.get(name)?.file.name,
  );
  const size = sum(tensors.values(), ({ bytes }) => bytes);
  return [
    ...(misplaced.length > 0
      ? fault(`${index.name} gives the wrong shard, or none, for ${listOf(misplaced, 3)}.`)
      : []),
    ...(lost.length > 0 ? fault(`${index.name} lists ${listOf(lost, 3)}, which no shard holds.`) : []),
    // A PyTorch index counts shared tensors once.
    ...(index.totalSize !== undefined && index.totalSize !== size && index.name.includes('.safetensors')
      ? fault(`${index.name} gives a total size of ${index.totalSize} bytes, and the tensors have ${size}.`)
      : []),
  ];
}

/** What training wrappers leave before every name, and a tower that was saved inside the language model. */
const WRONG_PREFIXES: [RegExp, string][] = [
  [/^(module\.|_orig_mod\.|_fsdp_wrapped_module\.)+/, ''],
  [/^base_model\.model\.(?!.*lora_)/, ''],
  [/^(model\.)?language_model\.(?:model\.)?(?=(visual|vision_tower|vision_model|multi_modal_projector)\.)/, '$1'],
  [/^model\.(language_model\.){2,}/, 'model.language_model.'],
];

export const withRightPrefix = (name: string) =>
  WRONG_PREFIXES.reduce((mended, [wrong, right]) => mended.replace(wrong, right), name);

export function prefixFaults({ tensors }: Checkpoint): Fault[] {
  const wrong = [...tensors.keys()].filter((name) => withRightPrefix(name) !== name);
  const [tensor] = wrong;
  return tensor
    ? [
        {
          kind: 'prefix',
          tensor,
          message: `${wrong.length} tensors have a prefix that no loader expects: ${tensor} should be ${withRightPrefix(tensor)}.`,
        },
      ]
    : [];
}

export function normFaults({ tensors, metadata }: Checkpoint): Fault[] {
  const isNorm = (name: string) => /(norm(_?\d)?|(^|\.)ln_?\w*)\.weight$/i.test(name);
  return [...tensors.values()]
    .filter(({ name, type }) => isNorm(name) && (metadata ? isQuantized(type) : /^[UI]\d/.test(type)))
    .map(({ name, type }) => ({
      kind: 'norm',
      tensor: name,
      message: `Tensor ${name} is a norm, and is quantized to ${type}. It must be floats.`,
    }));
}

/** `tables` are the unquantized shapes by name. `promised` is the config's vocab_size. */
export function vocabularyFaults(
  tables: Iterable<{ name: string; shape: number[] }>,
  tokenizer: TokenizerOutline | undefined,
  promised: unknown,
  isGguf: boolean,
): Fault[] {
  return [...tables].flatMap(({ name, shape }): Fault[] => {
    const [rows = 0] = shape;
    if (!isTokenTable(name) || shape.length !== 2) return [];
    const fault = (cause: string): Fault[] => [
      { kind: 'vocabulary', tensor: name, message: `Tensor ${name} has ${rows} rows, but ${cause}.` },
    ];
    const { size = rows } = tokenizer ?? {};
    // Gemma 3's text-only models have a tokenizer with one marker more than they have rows.
    const isShort = size > rows + Number(rows === 262144);
    if (isGguf ? size !== rows : isShort) return fault(`the tokenizer has ${size} tokens`);
    return typeof promised === 'number' && promised !== rows
      ? fault(`the config gives a vocab_size of ${promised}`)
      : [];
  });
}

export function layerFaults({ metadata, tensors }: Checkpoint): Fault[] {
  const key = `${metadata && stringAt(metadata, 'general.architecture')}.block_count`;
  const count = metadata && numberAt(metadata, key);
  const found = new Set(
    tensors
      .keys()
      .map((name) => /^blk\.(\d+)\./.exec(name)?.[1])
      .filter(Boolean)
      .map(Number),
  );
  if (!count || found.size === 0 || (found.size === count && range(count).every((layer) => found.has(layer))))
    return [];
  return [
    {
      kind: 'layers',
      message: `${key} is ${count}, but the file holds tensors of ${found.size} layers, up to blk.${Math.max(...found)}.`,
    },
  ];
}
