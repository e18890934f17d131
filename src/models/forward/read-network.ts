import { readFloats } from '../../checkpoint/read-floats.ts';
import { reshaped, sliced, type View } from '../../checkpoint/view.ts';
import { hasKernels } from '../../codecs/types.ts';
import { decodeValue, type GgufMetadata, stringAt } from '../../formats/gguf/values.ts';
import type { InputFile } from '../../io/input-file.ts';
import { listOf, modelError, usageError } from '../../runtime/errors.ts';
import { range } from '../../runtime/sizes.ts';
import { forwardTraitsOf } from '../families/index.ts';
import type { ForwardTraits } from '../family.ts';
import type { ModelTensor } from '../model.ts';
import { type Block, EMBEDDING, type Linear, type Mlp, type Network, type Norm, type Settings } from './network.ts';
import { type Rotary, turnsOf } from './rotary.ts';

/** A model's GGUF keys and tensors, handed out with a check of each. */
class Parts {
  readonly label: string;
  readonly architecture: string;
  readonly unused: Map<string, ModelTensor>;
  readonly #tensors: Map<string, ModelTensor>;
  readonly #metadata: GgufMetadata;

  constructor(label: string, metadata: GgufMetadata, tensors: ModelTensor[]) {
    [this.label, this.#metadata] = [label, metadata];
    this.architecture = stringAt(metadata, 'general.architecture') ?? '';
    this.#tensors = new Map(tensors.map((tensor) => [tensor.name, tensor]));
    this.unused = new Map(this.#tensors);
  }

  key(name: string): unknown {
    const value = this.#metadata.get(`${this.architecture}.${name}`);
    return value && decodeValue(value);
  }

  /** Without a fallback it must be there, and positive. */
  number(name: string, fallback?: number): number {
    const value = this.key(name) ?? fallback;
    if (typeof value === 'number' && Number.isFinite(value) && (value > 0 || value === fallback)) return value;
    if (value === 0 && fallback !== undefined) return fallback;
    throw modelError(
      `${this.label} gives ${value ?? 'nothing'} for ${this.architecture}.${name}, which must be a positive number.`,
    );
  }

  shapeOf(name: string): number[] | undefined {
    return this.#tensors.get(name)?.shape;
  }

  view(name: string, shape: number[]): View {
    const { shape: found, view } = this.#tensors.get(name) ?? {};
    if (!view || String(found) !== String(shape))
      throw modelError(
        `Tensor ${name} of ${this.label} is ${found ? `[${found}]` : 'missing'}, and its metadata calls for [${shape}].`,
      );
    if (view.kind === 'stored' && !hasKernels(view.type))
      throw modelError(`Tensor ${name} of ${this.label} is ${view.type}, which cannot be decoded.`);
    this.unused.delete(name);
    return view;
  }

  optional(name: string, shape: number[]): View | undefined {
    return this.shapeOf(name) && this.view(name, shape);
  }

  norm(name: string, ...shape: number[]): Norm {
    return { gain: this.view(`${name}.weight`, shape), bias: this.optional(`${name}.bias`, shape) };
  }

  optionalNorm(name: string, ...shape: number[]): Norm | undefined {
    return this.shapeOf(`${name}.weight`) && this.norm(name, ...shape);
  }

  linear(name: string, ...shape: number[]): Linear {
    const tensor = `${name}.weight`;
    return { tensor, weight: this.view(tensor, shape), bias: this.optional(`${name}.bias`, shape.slice(0, -1)) };
  }
}

function someRows({ tensor, weight, bias }: Linear, first: number, rows: number): Linear {
  return {
    tensor,
    firstRow: first,
    weight: sliced(weight, first, rows),
    bias: bias && reshaped(sliced(reshaped(bias, 1), first, rows), rows),
  };
}

function readMlps(parts: Parts, prefix: string, width: number): Pick<Block, 'mlps' | 'router'> {
  const experts = parts.number('expert_count', 0);
  const [suffix, stack] = experts ? ['_exps', [experts]] : ['', []];
  const inner = parts.shapeOf(`${prefix}.ffn_down${suffix}.weight`)?.at(-1) ?? parts.number('feed_forward_length');
  const role = (name: string, rows: number, columns: number) =>
    parts.linear(`${prefix}.ffn_${name}${suffix}`, ...stack, rows, columns);
  const down = role('down', width, inner);
  if (parts.shapeOf(`${prefix}.ffn_up.weight`)?.[0] === 2 * inner) {
    const both = role('up', 2 * inner, width);
    return { mlps: [{ gate: someRows(both, 0, inner), up: someRows(both, inner, inner), down }] };
  }
  const [gate, up] = [
    parts.shapeOf(`${prefix}.ffn_gate${suffix}.weight`) && role('gate', inner, width),
    role('up', inner, width),
  ];
  const expert = (index: number): Mlp => ({
    gate: gate && someRows(gate, index * inner, inner),
    up: someRows(up, index * inner, inner),
    down: someRows(down, index * width, width),
  });
  if (!experts) return { mlps: [{ gate, up, down }] };
  return { mlps: range(experts).map(expert), router: parts.linear(`${prefix}.ffn_gate_inp`, experts, width) };
}

function readBlock(parts: Parts, { width, heads, keyHeads, headSize }: Settings, index: number) {
  const prefix = `blk.${index}`;
  const [queries, keys] = [heads * headSize, keyHeads * headSize];
  const fused =
    parts.shapeOf(`${prefix}.attn_qkv.weight`) && parts.linear(`${prefix}.attn_qkv`, queries + 2 * keys, width);
  const side = (name: string, first: number, rows: number) =>
    fused ? someRows(fused, first, rows) : parts.linear(`${prefix}.attn_${name}`, rows, width);
  const normShape = parts.shapeOf(`${prefix}.attn_q_norm.weight`);
  const headNorm = (name: string, count: number) =>
    parts.norm(`${prefix}.attn_${name}_norm`, ...(normShape?.length === 2 ? [count] : []), headSize);
  return {
    index,
    norm: parts.norm(`${prefix}.attn_norm`, width),
    query: side('q', 0, queries),
    key: side('k', queries, keys),
    value: side('v', queries + keys, keys),
    output: parts.linear(`${prefix}.attn_output`, width, queries),
    headNorms: normShape && { query: headNorm('q', heads), key: headNorm('k', keyHeads) },
    afterAttention: parts.optionalNorm(`${prefix}.post_attention_norm`, width),
    mlpNorm: parts.optionalNorm(`${prefix}.ffn_norm`, width),
    afterMlp: parts.optionalNorm(`${prefix}.post_ffw_norm`, width),
    ...readMlps(parts, prefix, width),
  };
}

/** The turns of layers that see the whole context, and of those with a window. */
async function readTurns(
  parts: Parts,
  { headSize, context }: Settings,
  { localRope }: ForwardTraits,
  inputs: InputFile[],
) {
  const pairs = parts.number('rope.dimension_count', headSize) / 2;
  const scaling = parts.key('rope.scaling.type') ?? 'linear';
  if (!Number.isInteger(pairs) || 2 * pairs > headSize || parts.key('rope.scaling.yarn_log_multiplier'))
    throw modelError(
      `The rotary embedding of ${parts.label} is of a kind that bitpress does not run. Start from its checkpoint.`,
    );
  const original = parts.number('rope.scaling.original_context_length', parts.number('context_length'));
  const [all, short, long] = ['freqs', 'factors_short', 'factors_long'].map((name) =>
    parts.optional(`rope_${name}.weight`, [pairs]),
  );
  const divisors = all ?? (context > original ? long : short);
  const rotary: Rotary = {
    pairs,
    base: parts.number('rope.freq_base', 10000),
    divisors: divisors && (await readFloats(inputs, divisors)),
    factor: scaling === 'none' ? 1 : parts.number('rope.scaling.factor', 1),
    yarn:
      scaling === 'yarn'
        ? { context: original, truncates: parts.key('rope.scaling.yarn_truncate') !== false }
        : undefined,
    magnitude: parts.number('rope.scaling.attn_factor', 1),
  };
  const warming = parts.number('attention.temperature_scale', 0);
  const turns = (of: Rotary) => ({
    query: turnsOf(of, context, (position) => 1 + warming * Math.log(1 + Math.floor(position / original))),
    key: turnsOf(of, context),
  });
  const usual = turns(rotary);
  return {
    full: localRope === 'only' ? undefined : usual,
    local:
      localRope === 'own'
        ? turns({ pairs, base: parts.number('rope.freq_base_swa', 10000), factor: 1, magnitude: 1 })
        : usual,
  };
}

function readSettings(parts: Parts, traits: ForwardTraits, layers: number, context: number): Settings {
  const [width, heads] = [parts.number('embedding_length'), parts.number('attention.head_count')];
  const keyHeads = parts.number('attention.head_count_kv', heads);
  if (heads % keyHeads !== 0)
    throw modelError(`${parts.label} has ${heads} heads, which its ${keyHeads} key heads do not divide.`);
  const headSize = parts.number('attention.key_length', Math.floor(width / heads));
  const centres = parts.key('attention.layer_norm_epsilon') !== undefined;
  return {
    ...{ context, width, heads, keyHeads, headSize, centres },
    adjacentPairs: traits.adjacentPairs ?? false,
    queryScale: (traits.queryScalar?.({ layers, width, heads, headSize }) ?? headSize) ** -0.5,
    scoreCap: parts.number('attn_logit_softcapping', 0),
    activation: traits.activation ?? 'silu',
    expertsUsed: parts.number('expert_count', 0) ? parts.number('expert_used_count') : 1,
    epsilon: parts.number(centres ? 'attention.layer_norm_epsilon' : 'attention.layer_norm_rms_epsilon'),
  };
}

/** A model in llama.cpp's terms as a network for chunks of `context` tokens. */
export async function readNetwork(
  name: string,
  { metadata, tensors }: { metadata: GgufMetadata; tensors: ModelTensor[] },
  context: number,
  inputs: InputFile[],
): Promise<Network> {
  const parts = new Parts(name, metadata, tensors);
  const traits = forwardTraitsOf(parts.architecture, name);
  const [layers, longest] = [Math.min(parts.number('block_count'), tensors.length), parts.number('context_length')];
  if (context > longest)
    throw usageError(`${name} takes at most ${longest} tokens at once. Give a --context within that.`);
  const settings = readSettings(parts, traits, layers, context);
  const { width } = settings;
  const bare = range(layers).map((index) => readBlock(parts, settings, index));
  const positions = parts.optional('position_embd.weight', [longest, width]);
  const turns = positions ? undefined : await readTurns(parts, settings, traits, inputs);
  const period = traits.windowPeriod ?? 1;
  const blocks = bare.map((block): Block => {
    if (block.index % period === period - 1) return { ...block, window: context, turns: turns?.full };
    return { ...block, window: Math.min(context, parts.number('attention.sliding_window', 4096)), turns: turns?.local };
  });
  const tableShape = [parts.shapeOf(EMBEDDING)?.[0] ?? 0, width];
  const table = parts.view(EMBEDDING, tableShape);
  const head = {
    tensor: parts.shapeOf('output.weight') ? 'output.weight' : EMBEDDING,
    norm: parts.norm('output_norm', width),
    weight: parts.optional('output.weight', tableShape) ?? table,
    scale: parts.number('logit_scale', 1),
    cap: parts.number('final_logit_softcapping', 0),
  };
  if (parts.unused.size > 0)
    throw modelError(
      `${name} has tensors that bitpress's ${parts.architecture} does not run: ${listOf([...parts.unused.keys()], 4)}. Use llama-imatrix and --imatrix.`,
    );
  const embedding = {
    table,
    scale: traits.scalesEmbedding ? Math.sqrt(width) : 1,
    positions: positions && sliced(positions, 0, context),
  };
  return { name, ...settings, embedding, blocks, head };
}
