import type { Checkpoint } from '../checkpoint/checkpoint.ts';
import { type Manifest, manifestOf } from '../checkpoint/manifest.ts';
import { matching, roleOf } from '../checkpoint/names.ts';
import { openCheckpoint } from '../checkpoint/open.ts';
import { partsOf } from '../checkpoint/parts.ts';
import { stringAt } from '../formats/gguf/values.ts';
import type { StoredTensor } from '../formats/stored-tensor.ts';
import { findPlace } from '../io/place.ts';
import { outlineTokenizer } from '../models/tokenizers/outline.ts';
import { BitpressError } from '../runtime/errors.ts';
import { type Context, notify } from '../runtime/events.ts';
import { product, sum } from '../runtime/sizes.ts';
import { operate, type SourceOption, type Watched } from './operation.ts';

export interface InspectOptions extends SourceOption, Watched {
  /** List every tensor, not only their folded groups. */
  tensors?: boolean | undefined;
  /** Globs for the tensors to list. The totals stay those of the whole model. */
  match?: string | readonly string[] | undefined;
  /** Say where each listed tensor lies. */
  manifest?: boolean | undefined;
}

/** Tensors that differ only in the numbers in their names, which `name` gives as in `blk.{0-29}.attn_q.weight`. */
export interface TensorGroup {
  name: string;
  count: number;
  types: string[];
  shape: number[];
  bytes: number;
}

export interface InspectResult {
  model: string;
  format: 'GGUF' | 'safetensors' | 'PyTorch';
  /** llama.cpp's architecture, or the class in transformers or diffusers. */
  family: string | undefined;
  /** The method that a checkpoint's config names. */
  quantization: string | undefined;
  files: number;
  tensorCount: number;
  /** Of the unquantized model. */
  parameters: number;
  /** Of all tensors as they are stored. */
  bytes: number;
  bitsPerWeight: number;
  bytesByRole: Record<string, number>;
  bytesByType: Record<string, number>;
  tokenizer: { kind: string; size: number; hasChatTemplate: boolean } | undefined;
  groups: TensorGroup[];
  manifest?: Manifest;
  notices: string[];
}

const NUMBER = /(?<![^.])\d+(?![^.])/g;

/** As in `0-3,7`. */
function spans(numbers: number[]): string {
  const sorted = [...new Set(numbers)].sort((a, b) => a - b);
  const follows = (at: number) => sorted[at] === (sorted[at - 1] as number) + 1;
  return sorted
    .map((number, at) => (!follows(at) ? `${at > 0 ? ',' : ''}${number}` : follows(at + 1) ? '' : `-${number}`))
    .join('');
}

function grouped(tensors: StoredTensor[], folds: boolean): TensorGroup[] {
  const groups = Map.groupBy(tensors, ({ name, shape }) => `${folds ? name.replace(NUMBER, '#') : name} ${shape}`);
  const foldedName = (members: StoredTensor[]) => {
    const numbers = members.map(({ name }) => name.match(NUMBER) ?? []);
    let place = -1;
    return (members[0] as StoredTensor).name.replace(NUMBER, () => {
      place++;
      return `{${spans(numbers.map((own) => Number(own[place])))}}`;
    });
  };
  const { compare } = new Intl.Collator('en', { numeric: true });
  return [...groups]
    .sort(([a], [b]) => compare(a, b))
    .map(([, members]) => {
      const { name, shape } = members[0] as StoredTensor;
      const types = [...new Set(members.map(({ type }) => type))];
      return {
        name: members.length > 1 ? foldedName(members) : name,
        count: members.length,
        types,
        shape,
        bytes: sum(members, ({ bytes }) => bytes),
      };
    });
}

function bytesBy(tensors: StoredTensor[], keyOf: (tensor: StoredTensor) => string): Record<string, number> {
  const totals = [...Map.groupBy(tensors, keyOf)].map(
    ([key, members]) => [key, sum(members, ({ bytes }) => bytes)] as const,
  );
  return Object.fromEntries(totals.sort(([, a], [, b]) => b - a));
}

/** Packed tensors hide their sizes, so a quantized checkpoint is counted as its decoders see it. */
async function describe(checkpoint: Checkpoint, context: Context) {
  const { metadata, folder, tensors } = checkpoint;
  const count = (weights: Iterable<{ shape: number[] }>) => sum(weights, ({ shape }) => product(shape));
  const file = metadata ? undefined : folder.find('config.json');
  const config = file ? await (await import('../io/text.ts')).readFields(file) : {};
  const family = metadata
    ? stringAt(metadata, 'general.architecture')
    : (config._class_name ?? Object(config.architectures)[0] ?? config.model_type);
  const settings = config.quantization_config ?? Object(config.text_config).quantization_config;
  const about = {
    family: family && String(family),
    quantization: settings && [settings.quant_method, settings.weights_dtype ?? settings.bits].join(' ').trim(),
  };
  try {
    const { weights } = settings
      ? await (await import('../sources/component.ts')).readComponent(checkpoint, '', { ...context, emit() {} })
      : { weights: tensors };
    return { ...about, parameters: count(weights.values()) };
  } catch (error) {
    if (!(error instanceof BitpressError && error.kind === 'model')) throw error;
    notify(context, `Packed values are counted as they are stored. ${error.message}`);
    return { ...about, parameters: count(tensors.values()) };
  }
}

/** What a model is and what it holds, from its headers and side files alone. */
export function inspect(options: InspectOptions): Promise<InspectResult> {
  return operate(options, async (operation) => {
    const place = await findPlace(options.source, operation, operation.resources);
    const parts = [];
    for (const part of await partsOf(place)) {
      const checkpoint = await openCheckpoint(part, operation);
      const tensors = [...checkpoint.tensors.values()].map((tensor) =>
        part.path ? { ...tensor, name: `${part.name}.${tensor.name}` } : tensor,
      );
      parts.push({ checkpoint, tensors, ...(await describe(checkpoint, operation)) });
    }
    const tensors = parts.flatMap((part) => part.tensors);
    const listed = options.match ? matching(tensors, options.match, place.name) : tensors;
    const [parameters, bytes] = [sum(parts, (part) => part.parameters), sum(tensors, (tensor) => tensor.bytes)];
    const only = parts.length === 1 ? parts[0]?.checkpoint : undefined;
    const outline = only && (await outlineTokenizer(only));
    const joined = (values: unknown[]) => [...new Set(values.filter(Boolean))].join(', ') || undefined;
    return {
      model: only?.name ?? place.name,
      format: only?.metadata ? 'GGUF' : /\.(bin|pth?)$/i.test(tensors[0]?.file.name ?? '') ? 'PyTorch' : 'safetensors',
      family: joined(parts.map(({ family }) => family)),
      quantization: joined(parts.map(({ quantization }) => quantization)),
      files: new Set(tensors.map(({ file }) => file)).size,
      tensorCount: tensors.length,
      parameters,
      bytes,
      bitsPerWeight: parameters && (8 * bytes) / parameters,
      bytesByRole: bytesBy(tensors, ({ name }) => roleOf(name)),
      bytesByType: bytesBy(tensors, ({ type }) => type),
      tokenizer: outline && { kind: outline.kind, size: outline.size, hasChatTemplate: outline.hasChatTemplate },
      groups: grouped(listed, !options.tensors),
      ...(options.manifest && { manifest: manifestOf(listed, tensors) }),
    } as const;
  });
}
