import { yarnMagnitude } from '../rope.ts';

/** A rotary embedding, as llama.cpp's keys describe it. */
export interface Rotary {
  pairs: number;
  base: number;
  /** Slows each pair. */
  divisors?: Float32Array | undefined;
  /** Slows all pairs, or with `yarn` the slow ones. */
  factor: number;
  yarn?: { context: number; truncates: boolean } | undefined;
  magnitude: number;
}

/** YaRN leaves alone the pairs that turn this often in the original context, and fully slows those that turn once. */
const FAST_TURNS = 32;

function speedOf({ pairs, base, divisors, factor, yarn }: Rotary, pair: number): number {
  const speed = base ** (-pair / pairs) / (divisors?.[pair] ?? 1);
  if (!yarn) return speed / factor;
  const pairThatTurns = (times: number) => (pairs * Math.log(yarn.context / (2 * Math.PI * times))) / Math.log(base);
  const [fast, slow] = [pairThatTurns(FAST_TURNS), pairThatTurns(1)];
  const low = Math.max(0, yarn.truncates ? Math.floor(fast) : fast);
  const high = Math.min(2 * pairs - 1, yarn.truncates ? Math.ceil(slow) : slow);
  const slowed = Math.min(1, Math.max(0, (pair - low) / Math.max(0.001, high - low)));
  return speed * (1 - slowed + slowed / factor);
}

/** A cosine and a sine for each position and pair, times a gain for each position. */
export function turnsOf(rotary: Rotary, context: number, gainAt = (_position: number) => 1): Float32Array {
  const { pairs, yarn, factor } = rotary;
  const turns = new Float32Array(2 * context * pairs);
  const magnitude = rotary.magnitude * (yarn ? yarnMagnitude(factor) : 1);
  for (let pair = 0; pair < pairs; pair++) {
    const speed = speedOf(rotary, pair);
    for (let position = 0; position < context; position++) {
      const [at, length] = [2 * (position * pairs + pair), magnitude * gainAt(position)];
      turns[at] = length * Math.cos(position * speed);
      turns[at + 1] = length * Math.sin(position * speed);
    }
  }
  return turns;
}
