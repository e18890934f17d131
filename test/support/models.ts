// Small transformers checkpoints with seeded weights, written without any of the product's code.
import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';

export interface Tensor {
  shape: number[];
  values: Float32Array;
}

/** Bell-shaped values with a heavy tail, like trained weights. */
export function randomValues(count: number, seed = 1, scale = 0.02): Float32Array {
  let state = Math.imul(seed + 1, 2654435761) | 1;
  const uniform = () => {
    state ^= state << 13;
    state ^= state >>> 17;
    state ^= state << 5;
    return state / 2 ** 31;
  };
  const values = new Float32Array(count);
  for (let at = 0; at < count; at++)
    values[at] = (uniform() + uniform() + uniform()) * scale * (uniform() > 0.98 ? 3 : 1);
  return values;
}

export function safetensorsHeader(entries: object): Buffer {
  const json = Buffer.from(JSON.stringify(entries));
  return Buffer.concat([new Uint8Array(BigUint64Array.of(BigInt(json.length)).buffer), json]);
}

export function toBf16(values: Float32Array): Uint8Array {
  const [wide, narrow] = [new Uint32Array(values.buffer), new Uint16Array(values.length)];
  for (let at = 0; at < wide.length; at++) narrow[at] = (wide[at] as number) >>> 16;
  return new Uint8Array(narrow.buffer);
}

export function safetensors(tensors: Record<string, Tensor>, dtype = 'F32'): Buffer {
  const entries: Record<string, object> = { __metadata__: { format: 'pt' } };
  let end = 0;
  const data = Object.entries(tensors).map(([name, { shape, values }]) => {
    const bytes =
      dtype === 'BF16' ? toBf16(values) : new Uint8Array((dtype === 'F16' ? Float16Array.from(values) : values).buffer);
    entries[name] = { dtype, shape, data_offsets: [end, end + bytes.length] };
    end += bytes.length;
    return bytes;
  });
  return Buffer.concat([safetensorsHeader(entries), ...data]);
}

/** GPT-2's printable stand-in for each byte. */
function byteAlphabet(): string[] {
  let spare = 256;
  const isPrintable = (byte: number) => (byte > 32 && byte < 127) || (byte > 160 && byte !== 173);
  return Array.from({ length: 256 }, (_, byte) => String.fromCharCode(isPrintable(byte) ? byte : spare++));
}

export function tokenizerJson(size = 259) {
  const extra = Array.from({ length: size - 259 }, (_, at) => String(259 + at));
  const tokens = [...byteAlphabet(), 'th', 'the', '<|end|>', ...extra.map((id) => `Ġword${id}`)];
  return {
    added_tokens: [{ id: 258, content: '<|end|>', special: true }],
    pre_tokenizer: { type: 'ByteLevel', add_prefix_space: false, use_regex: true },
    model: {
      type: 'BPE',
      vocab: Object.fromEntries(tokens.map((token, id) => [token, id])),
      merges: [['t', 'h'], ['th', 'e'], ...extra.map((id) => ['Ġword', id])],
    },
  };
}

export const LLAMA = {
  architectures: ['LlamaForCausalLM'],
  model_type: 'llama',
  hidden_size: 256,
  intermediate_size: 256,
  num_hidden_layers: 2,
  num_attention_heads: 4,
  num_key_value_heads: 2,
  vocab_size: 264,
  max_position_embeddings: 128,
  rms_norm_eps: 1e-5,
  tie_word_embeddings: false,
};

export function llamaShapes(config: typeof LLAMA): Record<string, number[]> {
  const { hidden_size: width, intermediate_size: inner, vocab_size: vocabulary } = config;
  const keyWidth = (width / config.num_attention_heads) * config.num_key_value_heads;
  const layer = {
    input_layernorm: [width],
    'self_attn.q_proj': [width, width],
    'self_attn.k_proj': [keyWidth, width],
    'self_attn.v_proj': [keyWidth, width],
    'self_attn.o_proj': [width, width],
    post_attention_layernorm: [width],
    'mlp.gate_proj': [inner, width],
    'mlp.up_proj': [inner, width],
    'mlp.down_proj': [width, inner],
  };
  const shapes: Record<string, number[]> = { 'model.embed_tokens.weight': [vocabulary, width] };
  for (let index = 0; index < config.num_hidden_layers; index++) {
    for (const [name, shape] of Object.entries(layer)) shapes[`model.layers.${index}.${name}.weight`] = shape;
  }
  return {
    ...shapes,
    'model.norm.weight': [width],
    ...(config.tie_word_embeddings ? {} : { 'lm_head.weight': [vocabulary, width] }),
  };
}

export function writeSideFiles(folder: string, config: object): void {
  mkdirSync(folder, { recursive: true });
  const settings = { eos_token: '<|end|>', chat_template: '{{ messages[0].content }}' };
  for (const [name, value] of Object.entries({ config, tokenizer: tokenizerJson(), tokenizer_config: settings })) {
    writeFileSync(join(folder, `${name}.json`), JSON.stringify(value, null, 1));
  }
}

export const shardName = (index: number, count: number) =>
  `model-${String(index + 1).padStart(5, '0')}-of-${String(count).padStart(5, '0')}.safetensors`;

export function writeWeights(folder: string, tensors: Record<string, Tensor>, shards = 1, dtype = 'F32'): void {
  const entries = Object.entries(tensors);
  const weightMap: Record<string, string> = {};
  for (let shard = 0; shard < shards; shard++) {
    const share = entries.filter((_, at) => Math.floor((at * shards) / entries.length) === shard);
    const file = shards === 1 ? 'model.safetensors' : shardName(shard, shards);
    writeFileSync(join(folder, file), safetensors(Object.fromEntries(share), dtype));
    for (const [name] of share) weightMap[name] = file;
  }
  if (shards > 1)
    writeFileSync(join(folder, 'model.safetensors.index.json'), JSON.stringify({ weight_map: weightMap }));
}

interface Options {
  config?: object;
  shapes?: Record<string, number[]>;
  shards?: number;
  dtype?: string;
  edit?: (tensors: Record<string, Tensor>) => void;
}

export function writeLlama(folder: string, { config: changes, shapes, shards, dtype, edit }: Options = {}) {
  const config = { ...LLAMA, ...changes };
  const tensors = Object.fromEntries(
    Object.entries(shapes ?? llamaShapes(config)).map(([name, shape], seed) => [
      name,
      {
        shape,
        values: randomValues(
          shape.reduce((a, b) => a * b),
          seed,
        ),
      },
    ]),
  );
  edit?.(tensors);
  writeSideFiles(folder, config);
  writeWeights(folder, tensors, shards, dtype);
  return tensors;
}

/** Enough weights for the thread pool and for several tiles in one tensor. */
export const MIDSIZE = { hidden_size: 512, intermediate_size: 4608, num_hidden_layers: 3 };

/** A LLaVA whose tower is little more than SigLIP's pooling head. */
export function writeLlava(folder: string, options: Options = {}) {
  const text = Object.entries(llamaShapes(LLAMA)).map(([name, shape]) => [`language_model.${name}`, shape]);
  const tower = 'vision_tower.vision_model';
  const shapes = {
    ...Object.fromEntries(text),
    'multi_modal_projector.linear_1.weight': [256, 256],
    [`${tower}.encoder.layers.0.mlp.fc1.weight`]: [256, 256],
    [`${tower}.head.attention.out_proj.weight`]: [256, 256],
  };
  const tensors = writeLlama(folder, { shapes, ...options });
  const vision_config = { model_type: 'siglip_vision_model', hidden_size: 256 };
  const architectures = ['LlavaForConditionalGeneration'];
  writeSideFiles(folder, {
    architectures,
    model_type: 'llava',
    text_config: LLAMA,
    vision_config,
    image_token_index: 5,
  });
  writeFileSync(join(folder, 'preprocessor_config.json'), '{"size":32}');
  return tensors;
}

/** The header of a BF16 file with these shapes, and the size of its data. */
export function bf16Header(shapes: Record<string, number[]>) {
  let size = 0;
  const entries = Object.entries(shapes).map(([name, shape]) => {
    const start = size;
    size += 2 * shape.reduce((a, b) => a * b);
    return [name, { dtype: 'BF16', shape, data_offsets: [start, size] }];
  });
  return { header: safetensorsHeader(Object.fromEntries(entries)), size };
}

/** Eight experts, of which a token takes two. */
export function writeMixtral(folder: string, inner: number) {
  const dense = Object.entries(llamaShapes(LLAMA)).filter(([name]) => !name.includes('.mlp.'));
  const sparse = [0, 1].flatMap((layer) => [
    [`model.layers.${layer}.block_sparse_moe.gate.weight`, [8, 256]],
    ...Array.from({ length: 24 }, (_, at) => [
      `model.layers.${layer}.block_sparse_moe.experts.${Math.floor(at / 3)}.w${(at % 3) + 1}.weight`,
      at % 3 === 1 ? [256, inner] : [inner, 256],
    ]),
  ]);
  const config = {
    architectures: ['MixtralForCausalLM'],
    intermediate_size: inner,
    num_local_experts: 8,
    num_experts_per_tok: 2,
  };
  writeLlama(folder, { config, shapes: Object.fromEntries([...dense, ...sparse]), shards: 3 });
}
