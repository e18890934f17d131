import { z } from 'zod';
import { gguf } from '../formats/gguf/values.ts';
import { checkShape } from '../io/text.ts';
import { modelError } from '../runtime/errors.ts';
import { type Config, count } from './config.ts';
import type { Description, GgufFacts } from './family.ts';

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
});

type Rope = z.infer<typeof ropeSchema>;

/** Older configs keep the base at the top and the rest in rope_scaling; newer ones keep all in rope_parameters. */
function readRope(config: Config): Rope {
  const { rope_scaling, rope_parameters, ...top } = config.read({
    rope_theta: z.unknown().optional(),
    partial_rotary_factor: z.unknown().optional(),
    rope_scaling: parameters,
    rope_parameters: parameters,
  });
  const stated = Object.entries({ ...top, ...rope_parameters, ...rope_scaling }).filter(([, value]) => value !== null);
  const nested = stated.find(([key]) => key.endsWith('_attention'));
  if (nested) throw config.unsupported(`rope_parameters.${nested[0]}`, nested[1], 'one rope for all layers');
  return checkShape(Object.fromEntries(stated), ropeSchema, config.location);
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

const yarnMagnitude = (factor: number, share = 1) => 1 + 0.1 * share * Math.log(Math.max(1, factor));

function yarnKeys(rope: Rope, context: number): Description['keys'] {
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
  };
}

/** The rotary embedding's keys and tensors. Only some architectures can take Llama 3's table of divisors. */
export function describeRope(config: Config, headSize: number, context: number, takesDivisors: boolean) {
  const rope = readRope(config);
  if (rope.partial_rotary_factor !== 1)
    throw config.unsupported('partial_rotary_factor', rope.partial_rotary_factor, '1');
  const base: Description['keys'] = { 'rope.freq_base': gguf.f32(rope.rope_theta) };
  const type = rope.rope_type ?? rope.type ?? 'default';
  // Dynamic scaling starts only past the stated context.
  if (type === 'default' || type === 'dynamic') return { keys: base };
  if (type === 'linear') {
    return {
      keys: { ...base, 'rope.scaling.type': gguf.string('linear'), 'rope.scaling.factor': gguf.f32(rope.factor ?? 1) },
    };
  }
  if (type === 'yarn') {
    const { beta_fast: fast = 32, beta_slow: slow = 1 } = rope;
    if (fast !== 32 || slow !== 1) throw config.unsupported('beta_fast, beta_slow', [fast, slow], '[32,1]');
    return { keys: { ...base, ...yarnKeys(rope, context) } };
  }
  if (type === 'llama3' && takesDivisors)
    return { keys: base, computed: { 'rope_freqs.weight': llama3Divisors(rope, headSize) } };
  throw config.unsupported('rope_type', type, `default, dynamic, linear${takesDivisors ? ', llama3' : ''} or yarn`);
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
