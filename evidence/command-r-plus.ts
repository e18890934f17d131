// A checkpoint with Command R Plus's config, tensors and sharding, and generated weights.
import * as models from '../test/support/models.ts';
import { fromBytes, type ServedFile } from './range-hub.ts';

export const ALL_LAYERS = 64;
const [WIDTH, INNER, HEADS, KEY_HEADS, HEAD_SIZE, VOCABULARY] = [12_288, 33_792, 96, 8, 128, 256_000];
/** transformers' limit at the time. A larger tensor has a shard to itself. */
const SHARD_BYTES = 5e9;

/** The weights repeat after a prime count, so that no two rows of a tensor are alike. */
const VALUES = models.randomValues(4_194_301);
const PATTERN = models.toBf16(VALUES);

type Shapes = Record<string, number[]>;
const weightsIn = (shape: number[]) => shape.reduce((a, b) => a * b);

function shapesOf(layers: number): Shapes {
  const layer = {
    ...(layers === ALL_LAYERS && {
      'self_attn.q_norm': [HEADS, HEAD_SIZE],
      'self_attn.k_norm': [KEY_HEADS, HEAD_SIZE],
    }),
    'self_attn.q_proj': [WIDTH, WIDTH],
    'self_attn.k_proj': [KEY_HEADS * HEAD_SIZE, WIDTH],
    'self_attn.v_proj': [KEY_HEADS * HEAD_SIZE, WIDTH],
    'self_attn.o_proj': [WIDTH, WIDTH],
    'mlp.gate_proj': [INNER, WIDTH],
    'mlp.up_proj': [INNER, WIDTH],
    'mlp.down_proj': [WIDTH, INNER],
    input_layernorm: [WIDTH],
  };
  const shapes: Shapes = { 'model.embed_tokens.weight': [VOCABULARY, WIDTH] };
  for (let index = 0; index < layers; index++)
    for (const [name, shape] of Object.entries(layer)) shapes[`model.layers.${index}.${name}.weight`] = shape;
  return { ...shapes, 'model.norm.weight': [WIDTH] };
}

function sharded(shapes: Shapes): Shapes[] {
  const shards: Shapes[] = [];
  let room = 0;
  for (const [name, shape] of Object.entries(shapes)) {
    if (2 * weightsIn(shape) > room) {
      shards.push({});
      room = SHARD_BYTES;
    }
    (shards.at(-1) as Shapes)[name] = shape;
    room -= 2 * weightsIn(shape);
  }
  return shards;
}

/** `first` is the place of its first weight among all of the model's. */
function shardFile(shapes: Shapes, first: number): ServedFile {
  const { header, size } = models.bf16Header(shapes);
  return {
    size: header.length + size,
    *range(start, end) {
      if (start < header.length) yield header.subarray(start, end);
      for (let at = Math.max(start, header.length); at < end;) {
        const from = (2 * first + at - header.length) % PATTERN.length;
        const part = PATTERN.subarray(from, from + end - at);
        yield part;
        at += part.length;
      }
    },
  };
}

/** With fewer than all layers it has no norms of queries and keys, which llama.cpp then does not load. */
export function commandRPlus(layers: number) {
  const shapes = shapesOf(layers);
  const firsts = new Map<string, number>();
  let weights = 0;
  for (const [name, shape] of Object.entries(shapes)) {
    firsts.set(name, weights);
    weights += weightsIn(shape);
  }
  const shards = sharded(shapes);
  const files = new Map<string, ServedFile>();
  const weightMap: Record<string, string> = {};
  for (const [index, shard] of shards.entries()) {
    const [file, names] = [models.shardName(index, shards.length), Object.keys(shard)];
    files.set(file, shardFile(shard, firsts.get(names[0] as string) as number));
    for (const name of names) weightMap[name] = file;
  }
  const sideFiles = {
    'model.safetensors.index': { weight_map: weightMap },
    tokenizer: models.tokenizerJson(VOCABULARY),
    tokenizer_config: { eos_token: '<|end|>' },
    config: {
      architectures: ['CohereForCausalLM'],
      model_type: 'cohere',
      hidden_size: WIDTH,
      intermediate_size: INNER,
      num_hidden_layers: layers,
      num_attention_heads: HEADS,
      num_key_value_heads: KEY_HEADS,
      vocab_size: VOCABULARY,
      use_qk_norm: layers === ALL_LAYERS,
    },
  };
  for (const [name, value] of Object.entries(sideFiles))
    files.set(`${name}.json`, fromBytes(Buffer.from(JSON.stringify(value))));

  /** A row's values before they were cut to BF16. */
  function row(name: string, index: number): Float32Array {
    const columns = shapes[name]?.at(-1) as number;
    const first = (firsts.get(name) as number) + index * columns;
    return Float32Array.from({ length: columns }, (_, at) => VALUES[(first + at) % VALUES.length] as number);
  }
  return { files, shapes, shards: shards.length, weights, row };
}
