// From each position's log-probabilities to the figures that are reported.
import { sum } from '../runtime/sizes.ts';

export interface Scores {
  perplexity: number;
  /** Each error is one standard error, over the scored tokens. */
  perplexityError: number;
  /** From the original, in nats. This and what follows need `against`. */
  kl?: number;
  klError?: number;
  klMedian?: number;
  kl99?: number;
  /** The share of positions at which both put the same token first. */
  top1?: number;
  top1Error?: number;
}

/** One model's softmax at each scored position, gathered a part of the vocabulary at a time. */
export class Tally {
  readonly largest: Float64Array;
  readonly best: Float64Array;
  /** The sum of e^(logit - largest). */
  readonly total: Float64Array;
  /** The sum of the original's such weights times (its logit - ours). */
  readonly gap: Float64Array;
  readonly target: Float64Array;

  constructor(positions: number) {
    const zeros = () => new Float64Array(positions);
    [this.best, this.total, this.gap, this.target] = [zeros(), zeros(), zeros(), zeros()];
    this.largest = zeros().fill(Number.NEGATIVE_INFINITY);
  }

  logTotal(position: number): number {
    return (this.largest[position] as number) + Math.log(this.total[position] as number);
  }
}

/** Adds one part's results of the `score` primitive at one position. The first tally is the original's. */
export function addPart(tallies: Tally[], position: number, parts: (Float32Array | undefined)[]): void {
  let [kept, added] = [1, 0];
  for (const [index, { largest, best, total, gap, target }] of tallies.entries()) {
    const [most = Number.NEGATIVE_INFINITY, token = 0, weights = 0, gaps = 0, logit = 0] = parts[index] ?? [];
    const before = largest[position] as number;
    const after = Math.max(before, most);
    const shares = [Math.exp(before - after), Math.exp(most - after)] as const;
    if (index === 0) [kept, added] = shares;
    if (most > before) best[position] = token;
    largest[position] = after;
    total[position] = (total[position] as number) * shares[0] + weights * shares[1];
    gap[position] = (gap[position] as number) * kept + gaps * added;
    target[position] = (target[position] as number) + logit;
  }
}

function meanAndError(values: Float64Array): [number, number] {
  const mean = sum(values, (value) => value) / values.length;
  return [
    mean,
    Math.sqrt(sum(values, (value) => (value - mean) ** 2) / values.length / Math.max(1, values.length - 1)),
  ];
}

function quantile(sorted: Float64Array, share: number): number {
  const place = share * (sorted.length - 1);
  const [below = 0, above = below] = sorted.subarray(Math.floor(place));
  return below + (place % 1) * (above - below);
}

export function scoresOf(tally: Tally, original?: Tally): Scores {
  const [loss, lossError] = meanAndError(tally.target.map((logit, at) => tally.logTotal(at) - logit));
  const own = { perplexity: Math.exp(loss), perplexityError: Math.exp(loss) * lossError };
  if (!original) return own;
  const divergences = tally.gap
    .map((gap, at) => gap / (original.total[at] as number) - original.logTotal(at) + tally.logTotal(at))
    .sort();
  const [kl, klError] = meanAndError(divergences);
  const [top1, top1Error] = meanAndError(tally.best.map((token, at) => Number(token === original.best[at])));
  return {
    ...own,
    kl,
    klError,
    klMedian: quantile(divergences, 0.5),
    kl99: quantile(divergences, 0.99),
    top1,
    top1Error,
  };
}
