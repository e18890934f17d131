// Which type each tensor gets: llama.cpp's choice, so that a preset means the same here as there.
import { isQuantized, TYPES, type TypeName } from '../../codecs/types.ts';
import { numberAt, stringAt } from '../../formats/gguf/values.ts';
import type { Position, Preset } from './presets.ts';
import { type GgufSource, layerOf, type SourceTensor } from './source.ts';
import type { TypeOverrides } from './type-overrides.ts';

/** Small or delicate matrices, which llama.cpp's kernels often cannot run in a block type at all. */
const NEVER_QUANTIZED = new RegExp(
  [
    /_norm\.weight|^(position_embd|token_types)\.weight$/,
    /ffn_gate_(inp|tid2eid)\.weight|altup|laurel|per_layer_model_proj|attn_rel_b\.weight/,
    /ssm_conv1d|shortconv\.conv\.weight|indexer\.[kq]_proj\.weight/,
    /time_mix_(first|[wva][012]|g[12]|decay_w[12]|lerp_fused)\.weight/,
    /\.(position_embd|rel_pos|patch_embd|patch_merger)|sam\.(pos_embd|neck\.|net_)|a\.rvq\.codebook|mm\.a\.code_embd/,
  ]
    .map(({ source }) => source)
    .join('|'),
);

/** The type with blocks of 32 that stands in for one with larger blocks. The i-quants all take IQ4_NL. */
const NARROW_STAND_IN: Partial<Record<TypeName, TypeName>> = {
  TQ1_0: 'Q4_0',
  TQ2_0: 'Q4_0',
  Q1_0: 'Q4_0',
  Q2_K: 'Q4_0',
  Q3_K: 'Q4_0',
  Q4_K: 'Q5_0',
  Q5_K: 'Q5_1',
  Q6_K: 'Q8_0',
};

/** The depth at which llama.cpp calls an architecture's model "70B". */
const LAYERS_OF_70B = new Map([
  ['llama', 80],
  ['qwen2', 80],
  ['deci', 80],
  ['olmo', 80],
  ['jais2', 68],
]);

const ROLES = {
  output: /^output\.weight$/,
  embedding: /^(per_layer_)?token_embd\.weight$/,
  value: /attn_(v|qkv|kv_b)\.weight/,
  key: /attn_k\.weight/,
  query: /attn_q\.weight/,
  attentionOutput: /attn_output\.weight/,
  up: /ffn_up/,
  gate: /ffn_gate/,
  down: /ffn_down/,
};

type Role = keyof typeof ROLES;

export const roleOf = (name: string) => (Object.keys(ROLES) as Role[]).find((role) => ROLES[role].test(name));
export const fits = (type: TypeName, { shape }: SourceTensor) => (shape.at(-1) ?? 1) % TYPES[type].blockSize === 0;

export function mayBeQuantized({ name, shape }: SourceTensor): boolean {
  const isMatrix = shape.slice(0, -1).some((length) => length > 1);
  return isMatrix && name.endsWith('weight') && !NEVER_QUANTIZED.test(name);
}

function traitsOf({ metadata, tensors }: GgufSource) {
  const architecture = stringAt(metadata, 'general.architecture') ?? '';
  const at = (key: string) => numberAt(metadata, `${architecture}.${key}`);
  const heads = at('attention.head_count') ?? 0;
  const keyHeads = at('attention.head_count_kv') ?? heads;
  const layers = at('block_count') ?? 0;
  return {
    layers,
    experts: at('expert_count') ?? 0,
    groupedQueries: keyHeads > 0 && heads >= 4 * keyHeads,
    isFalcon: architecture === 'falcon',
    is70B: LAYERS_OF_70B.get(architecture) === layers && (architecture !== 'llama' || heads !== keyHeads),
    isTied: !tensors.some(({ name }) => name === 'output.weight'),
    valueCount: tensors.filter(({ name }) => roleOf(name) === 'value').length,
  };
}

export interface TypeChoice {
  type: TypeName;
  fallbackFrom?: TypeName;
}

/** The preset's rules. They count the tensors of each role, so they must be asked in order. */
function mixer(source: GgufSource, preset: Preset, hasImatrix: boolean) {
  const { layers, valueCount, is70B, isTied, ...traits } = traitsOf(source);
  const { experts, isFalcon } = traits;
  const { base, isTiny = false } = preset;
  const position = (index: number, count: number): Position => ({ index, count, hasImatrix, ...traits });
  const seen = { value: 0, down: 0, gate: 0, up: 0 };
  const inLayer = (role: keyof typeof seen, { name }: SourceTensor) =>
    position(experts > 1 && !isTiny ? layerOf(name) : seen[role]++, layers);

  return (tensor: SourceTensor, headType: TypeName | undefined): TypeName | false | undefined => {
    const role = roleOf(tensor.name);
    if (role === 'output' || (role === 'embedding' && isTied)) {
      const staysWide = base === 'Q8_0' || preset.experts || isFalcon || !fits(base, tensor);
      return headType ?? (staysWide ? 'Q8_0' : (preset.head ?? 'Q6_K'));
    }
    if (preset.experts) return tensor.shape.slice(0, -2).some((length) => length > 1) ? preset.experts : 'Q8_0';
    switch (role) {
      case 'embedding':
        return preset.embedding;
      case 'value': {
        const type = preset.value?.(position(seen.value++, valueCount)) || base;
        if (isTiny) return type;
        if (experts === 8) return 'Q8_0';
        return is70B && (type === 'Q3_K' || type === 'Q4_K') ? 'Q5_K' : type;
      }
      case 'key':
        return experts === 8 ? (isTiny ? 'Q4_K' : 'Q8_0') : preset.queryAndKey;
      case 'query':
        return preset.queryAndKey;
      case 'attentionOutput':
        if (experts === 8 && (isTiny || !isFalcon)) return preset.liftsMixtralOutput && 'Q5_K';
        return preset.attentionOutput?.(position(0, 0));
      case 'down':
        return preset.down?.(inLayer(role, tensor));
      default:
        return role && preset.gateAndUp?.(inLayer(role, tensor));
    }
  };
}

/** The type that the user or the source has settled. With `isHead`, an embedding takes the head's if it has none. */
export function statedType(
  { name, exactType }: SourceTensor,
  overrides: TypeOverrides,
  isHead = false,
): TypeName | undefined {
  const role = roleOf(name);
  const byRole = role === 'output' ? overrides.head : role === 'embedding' ? overrides.embedding : undefined;
  return byRole ?? overrides.byName(name) ?? exactType ?? (role === 'embedding' && isHead ? overrides.head : undefined);
}

/** A choice for each of the source's tensors, in their order. Without a preset, each keeps its type. */
export function chooseTypes(
  source: GgufSource,
  preset: Preset | undefined,
  overrides: TypeOverrides,
  hasImatrix: boolean,
): TypeChoice[] {
  const byPreset = preset && mixer(source, preset, hasImatrix);
  return source.tensors.map((tensor) => {
    const role = roleOf(tensor.name);
    const isLeft = role === 'output' && overrides.leaveOutputTensor;
    if (!preset || isLeft) return { type: tensor.storedType ?? (mayBeQuantized(tensor) ? tensor.floatType : 'F32') };
    if (!mayBeQuantized(tensor)) return { type: tensor.storedType ?? 'F32' };
    const wanted =
      statedType(tensor, overrides) ||
      (isQuantized(preset.base) && !overrides.pure && byPreset?.(tensor, overrides.head)) ||
      preset.base;
    if (fits(wanted, tensor)) return { type: wanted };
    const standIn = wanted.startsWith('IQ') ? 'IQ4_NL' : NARROW_STAND_IN[wanted];
    return { type: standIn && fits(standIn, tensor) ? standIn : 'F16', fallbackFrom: wanted };
  });
}
