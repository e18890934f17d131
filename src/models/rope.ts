import { z } from 'zod';
import { gguf } from '../formats/gguf/values.ts';
import { checkShape } from '../io/text.ts';
import { modelError } from '../runtime/errors.ts';
import { type Config, count } from './config.ts';
import type { Description, GgufFacts, Keys } from './family.ts';

const positive = z.number().positive();
const parameters = z.record(z.string(), z.unknown()).optional();

const ropeSchema = z.object({
  rope_theta: positive.default(10000),
  rope_type: z.string().optional(),
  type: z.string().optional(),
  partial_rotary_factor: positive.default(1),
  factor: positive.optional(),
  original_max_position_embeddings: count.optional(),
  low_freq_factor: positive.default(1),
  high_freq_factor: positive.default(4),
  beta_fast: positive.optional(),
  beta_slow: positive.optional(),
  attention_factor: positive.optional(),
  mscale: z.number().optional(),
  mscale_all_dim: z.number().optional(),
  truncate: z.boolean().optional(),
  llama_4_scaling_beta: z.number().optional(),
  short_factor: z.array(positive).optional(),
  long_factor: z.array(positive).optional(),
  mrope_section: z.array(z.int().min(0).max(4096)).max(4).optional(),
  rope_local_base_freq: positive.default(10000),
});

type Rope = z.infer<typeof ropeSchema>;

/** What llama.cpp can do with a family's rotary embedding, beyond linear and YaRN scaling. */
export interface RopeAbilities {
  /** A kind of scaling that it takes as tensors. */
  takes?: 'llama3' | 'longrope' | 'proportional';
  /** It may turn only part of each head. */
  isPartial?: boolean;
  /** Layers with a window have a base of their own. */
  hasLocal?: boolean;
  /** It has sections for time, height and width; these if the config gives none. */
  sections?: number[];
}

/**
 * Older configs keep the base at the top and the rest in rope_scaling; newer ones keep all in rope_parameters,
 * perhaps by kind of layer.
 */
export function readRope(config: Config, hasLocal = false): Rope {
  const anything = z.unknown().optional();
  const {
    rope_scaling,
    rope_parameters = {},
    ...top
  } = config.read({
    rope_theta: anything,
    partial_rotary_factor: anything,
    original_max_position_embeddings: anything,
    rope_local_base_freq: anything,
    rope_scaling: parameters,
    rope_parameters: parameters,
  });
  const byLayer = z.object({ full_attention: parameters, sliding_attention: parameters });
  const { full_attention: full, sliding_attention: local } = checkShape(rope_parameters, byLayer, config.location);
  if ((full || local) && !hasLocal)
    throw config.unsupported('rope_parameters', rope_parameters, 'one rope for all layers');
  if ((local?.rope_type ?? 'default') !== 'default')
    throw config.unsupported('sliding_attention', local, 'no scaling there');
  const all = {
    ...top,
    ...rope_parameters,
    ...full,
    ...rope_scaling,
    ...(local && { rope_local_base_freq: local.rope_theta }),
  };
  return checkShape(
    Object.fromEntries(Object.entries(all).filter(([, value]) => value !== null)),
    ropeSchema,
    config.location,
  );
}

/** Llama 3 slows the long wavelengths and leaves the short ones; llama.cpp takes the divisors as a tensor. */
function llama3Divisors(rope: Rope, headSize: number): Float32Array {
  const {
    factor = 8,
    low_freq_factor: low,
    high_freq_factor: high,
    original_max_position_embeddings: context = 8192,
  } = rope;
  return Float32Array.from({ length: headSize / 2 }, (_, pair) => {
    const turns = context / (2 * Math.PI * rope.rope_theta ** ((2 * pair) / headSize));
    if (turns >= high) return 1;
    if (turns <= low) return factor;
    const blend = (turns - low) / (high - low);
    return 1 / ((1 - blend) / factor + blend);
  });
}

export const yarnMagnitude = (factor: number, share = 1) => 1 + 0.1 * share * Math.log(Math.max(1, factor));

function yarnKeys(rope: Rope, context: number): Keys {
  const original = rope.original_max_position_embeddings ?? context;
  const factor = rope.factor ?? context / original;
  const magnitude = (share: number) => yarnMagnitude(factor, share);
  const { mscale, mscale_all_dim: allDimensions } = rope;
  const wanted =
    rope.attention_factor ?? (mscale && allDimensions ? magnitude(mscale) / magnitude(allDimensions) : undefined);
  const optional = (value: number | undefined) => (value === undefined ? undefined : gguf.f32(value));
  return {
    'rope.scaling.type': gguf.string('yarn'),
    'rope.scaling.factor': gguf.f32(factor),
    'rope.scaling.original_context_length': gguf.u32(original),
    // llama.cpp multiplies this onto YaRN's usual magnitude.
    'rope.scaling.attn_factor': optional(wanted && wanted / magnitude(1)),
    'rope.scaling.yarn_truncate': rope.truncate === undefined ? undefined : gguf.bool(rope.truncate),
  };
}

/** One set of divisors for texts within the original context and one for longer ones. */
function longRope(config: Config, rope: Rope, pairs: number, context: number) {
  const {
    original_max_position_embeddings: original = context,
    short_factor: short = [],
    long_factor: long = [],
  } = rope;
  if (short.length !== pairs || long.length !== pairs)
    throw config.unsupported('long_factor', long.length, `${pairs} short and ${pairs} long factors`);
  const usual = Math.sqrt(1 + Math.log(Math.max(1, rope.factor ?? context / original)) / Math.log(original));
  return {
    keys: {
      'rope.scaling.original_context_length': gguf.u32(original),
      'rope.scaling.attn_factor': gguf.f32(rope.attention_factor ?? usual),
    },
    computed: {
      'rope_factors_short.weight': Float32Array.from(short),
      'rope_factors_long.weight': Float32Array.from(long),
    },
  };
}

function describeScaling(
  config: Config,
  rope: Rope,
  headSize: number,
  context: number,
  takes: RopeAbilities['takes'],
): Pick<Description, 'keys' | 'computed'> {
  const type = rope.rope_type ?? rope.type ?? 'default';
  const pairs = Math.floor((headSize * rope.partial_rotary_factor) / 2);
  // Dynamic scaling starts only past the stated context.
  if (['default', 'dynamic', 'mrope'].includes(type) && takes !== 'proportional') return { keys: {} };
  if (type === 'linear')
    return { keys: { 'rope.scaling.type': gguf.string('linear'), 'rope.scaling.factor': gguf.f32(rope.factor ?? 1) } };
  if (type === 'yarn') {
    const { beta_fast: fast = 32, beta_slow: slow = 1 } = rope;
    if (fast !== 32 || slow !== 1) throw config.unsupported('beta_fast, beta_slow', [fast, slow], '[32,1]');
    return { keys: yarnKeys(rope, context) };
  }
  if (type !== takes)
    throw config.unsupported('rope_type', type, `default, dynamic, linear${takes ? `, ${takes}` : ''} or yarn`);
  if (type === 'longrope') return longRope(config, rope, pairs, context);
  // A proportional rope turns the first pairs only; a huge divisor holds the others still.
  const divisors =
    type === 'llama3'
      ? llama3Divisors(rope, headSize)
      : Float32Array.from({ length: headSize / 2 }, (_, pair) => (pair < pairs ? 1 : 1e30));
  return { keys: {}, computed: { 'rope_freqs.weight': divisors } };
}

/** The rotary embedding's keys and tensors. */
export function describeRope(config: Config, headSize: number, context: number, abilities: RopeAbilities) {
  const { takes, isPartial, hasLocal, sections } = abilities;
  const rope = readRope(config, hasLocal);
  const share = takes === 'proportional' ? 1 : rope.partial_rotary_factor;
  if (share > 1 || (share < 1 && !isPartial)) throw config.unsupported('partial_rotary_factor', share, '1');
  const { keys, computed } = describeScaling(config, rope, headSize, context, takes);
  const general: Keys = {
    'rope.freq_base': gguf.f32(rope.rope_theta),
    'rope.freq_base_swa': hasLocal ? gguf.f32(rope.rope_local_base_freq) : undefined,
    'rope.dimension_count': gguf.u32(Math.floor(headSize * share)),
    'rope.dimension_sections': sections && gguf.i32s([...(rope.mrope_section ?? sections), 0, 0, 0, 0].slice(0, 4)),
  };
  return { keys: { ...general, ...keys }, computed };
}

/** The settings whose table this is. Only the factor can be read off it, so the original context is found by trial. */
function llama3Settings(theta: number, divisors: Float32Array): Rope {
  const trials = Array.from({ length: 16 }, (_, power) =>
    ropeSchema.parse({
      rope_type: 'llama3',
      rope_theta: theta,
      factor: divisors.at(-1),
      original_max_position_embeddings: 32 << power,
    }),
  );
  const matches = (rope: Rope) =>
    llama3Divisors(rope, 2 * divisors.length).every(
      (value, at) => Math.abs(value / (divisors[at] as number) - 1) < 1e-3,
    );
  const found = trials.find(matches);
  if (!found)
    throw modelError(
      "The model's rope_freqs tensor is not Llama 3's usual scaling, so no transformers config gives it.",
    );
  return found;
}

/** The reverse of `describeRope`: a config's rope_parameters. */
export function ropeConfig({ key, ropeDivisors }: GgufFacts): Record<string, unknown> {
  const theta = Number(key('rope.freq_base') ?? 10000);
  if (ropeDivisors) return { ...llama3Settings(theta, ropeDivisors), partial_rotary_factor: undefined };
  const [type = 'none', factor, extra] = ['type', 'factor', 'attn_factor'].map((name) => key(`rope.scaling.${name}`));
  if (type === 'none') return { rope_type: 'default', rope_theta: theta };
  return {
    rope_type: type,
    rope_theta: theta,
    factor,
    original_max_position_embeddings: type === 'yarn' ? key('rope.scaling.original_context_length') : undefined,
    attention_factor: extra === undefined ? undefined : Number(extra) * yarnMagnitude(Number(factor)),
  };
}
