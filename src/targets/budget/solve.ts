// Chooses one option for each tensor, for the least cost within a number of bytes.
import { range, sum } from '../../runtime/sizes.ts';

export interface Option {
  bytes: number;
  cost: number;
}

/** Trades that only fill the budget stop once it is this full. */
const FULL_ENOUGH = 0.995;

const at = (options: Option[][], choices: number[], tensor: number) =>
  options[tensor]?.[choices[tensor] as number] as Option;
const total = (options: Option[][], choices: number[], key: keyof Option) =>
  sum(choices.keys(), (tensor) => at(options, choices, tensor)[key]);

export const smallest = (options: Option[][]) =>
  options.map((own) =>
    range(own.length).reduce((best, index) =>
      (own[index] as Option).bytes < (own[best] as Option).bytes ? index : best,
    ),
  );

/** Again and again, makes the change that fits and saves the most cost for each byte. */
function climb(options: Option[][], budget: number): number[] {
  const choices = smallest(options);
  let left = budget - total(options, choices, 'bytes');
  const bestMove = (tensor: number) => {
    const now = at(options, choices, tensor);
    let move = { tensor, index: -1, bytes: 0, rate: 0 };
    for (const [index, { bytes, cost }] of (options[tensor] as Option[]).entries()) {
      const rate = (now.cost - cost) / Math.max(1, bytes - now.bytes);
      if (bytes - now.bytes <= left && rate > move.rate) move = { tensor, index, bytes: bytes - now.bytes, rate };
    }
    return move;
  };
  const moves = range(options.length).map(bestMove);
  for (;;) {
    const { tensor, index, bytes } = moves.reduce((a, b) => (b.rate > a.rate ? b : a));
    if (index < 0) return choices;
    if (bytes <= left) [choices[tensor], left] = [index, left - bytes];
    moves[tensor] = bestMove(tensor);
  }
}

/** Where tensors are few, what is left is often too little for any step up. One down and one up may still use it. */
function fill(options: Option[][], choices: number[], budget: number, leastUsed: number): number[] {
  const used = total(options, choices, 'bytes');
  if (used >= leastUsed) return choices;
  const moves = options.flatMap((own, tensor) => {
    const now = at(options, choices, tensor);
    return own.map(({ bytes, cost }, index) => ({ tensor, index, bytes: bytes - now.bytes, cost: cost - now.cost }));
  });
  let best = { cost: Number.POSITIVE_INFINITY, choices };
  for (const up of moves.filter(({ bytes }) => bytes > 0)) {
    for (const down of moves) {
      const [bytes, cost] = [used + up.bytes + down.bytes, up.cost + down.cost];
      if (down.tensor !== up.tensor && bytes >= leastUsed && bytes <= budget && cost < best.cost)
        best = { cost, choices: choices.with(up.tensor, up.index).with(down.tensor, down.index) };
    }
  }
  return best.choices;
}

/** The index of each tensor's option. The smallest options must fit. `whole` is the budget with all that is fixed. */
export function solve(options: Option[][], budget: number, whole = budget): number[] {
  if (options.length === 0) return [];
  // An embedding can be a third of a model, which is too coarse a step to climb by: each of its options is tried.
  const spans = options.map((own) => Math.max(...own.map(({ bytes }) => bytes)));
  const largest = spans.indexOf(spans.reduce((a, b) => Math.max(a, b)));
  const [best] = (options[largest] as Option[])
    .map((option, index) => climb(options.with(largest, [option]), budget).with(largest, index))
    .filter((choices) => total(options, choices, 'bytes') <= budget)
    .sort((a, b) => total(options, a, 'cost') - total(options, b, 'cost'));
  return fill(options, best as number[], budget, budget - (1 - FULL_ENOUGH) * whole);
}
