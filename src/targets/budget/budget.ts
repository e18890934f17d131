// --size and --bpw: the plan with the least predicted KL divergence that fits.
import { dataBytes } from '../../encoders/index.ts';
import type { OutputPlan } from '../../engine/plan.ts';
import { usageError } from '../../runtime/errors.ts';
import { type Context, notify } from '../../runtime/events.ts';
import { formatSize, parseSize, product, sum } from '../../runtime/sizes.ts';
import { type Option, smallest, solve } from './solve.ts';

type Amounts = number | string | readonly (number | string)[];

export interface BudgetOptions {
  /** The most that the output may take: bytes, or text such as `4.2GB`. Several make an output each. */
  size?: Amounts | undefined;
  /** The same in bits for each weight, over the tensors' data. */
  bpw?: Amounts | undefined;
}

export interface Budget {
  /** For the output's name. */
  label: string;
  flag: '--size' | '--bpw';
  amount: number;
}

export function budgetsOf({ size, bpw }: BudgetOptions): Budget[] {
  if (size !== undefined && bpw !== undefined) throw usageError('Give --size or --bpw, not both.');
  const amounts = new Set([size ?? bpw ?? []].flat().flatMap((list) => String(list).replaceAll(' ', '').split(',')));
  if (/(^|,)\d{1,3}(,\d+[a-z]*)+$/i.test(String(size)))
    throw usageError(
      `--size takes sizes with commas between them, and "${size}" could be one. Write it as 4.2GB or 4200MB.`,
    );
  return [...amounts].map((text) => {
    if (size !== undefined) return { label: text, flag: '--size', amount: parseSize(text, '--size') };
    if (!(Number(text) > 0 && Number(text) <= 32))
      throw usageError(`--bpw must be a number above 0 and up to 32, not "${text}".`);
    return { label: `${text}bpw`, flag: '--bpw', amount: Number(text) };
  });
}

export interface Fitting {
  /** Each free tensor's name and options. Before anything is measured, `isMeasured` is false and costs mean nothing. */
  tensors: { name: string; options: Option[] }[];
  isMeasured: boolean;
  planWith(choices: number[]): OutputPlan;
}

/** Headers and configs grow with the choices, so the plan itself is what is held against the budget. */
export function fitBudget(
  { flag, amount, label }: Budget,
  { tensors, isMeasured, planWith }: Fitting,
  context: Context,
): OutputPlan {
  const options = tensors.map((tensor) => tensor.options);
  const sizeOf = (plan: OutputPlan) =>
    flag === '--size' ? sum(plan.files, ({ size }) => size) : sum(plan.tensors, dataBytes);
  const chosen = (choices: number[]) => choices.map((index, tensor) => options[tensor]?.[index] as Option);
  const floor = smallest(options);
  const least = planWith(floor);
  const weights = sum(least.tensors, ({ shape }) => product(shape));
  const limit = flag === '--size' ? amount : Math.floor((amount * weights) / 8);
  if (sizeOf(least) > limit) {
    const enough =
      flag === '--size'
        ? `${sizeOf(least)} (${formatSize(sizeOf(least))})`
        : (Math.ceil((8000 * sizeOf(least)) / weights) / 1000).toFixed(3);
    throw usageError(
      `${flag} ${label.replace(/bpw$/, '')} is too small for this model. The smallest that can be met is ${flag} ${enough}.`,
    );
  }
  if (!isMeasured) return least;
  const leastFree = sum(chosen(floor), ({ bytes }) => bytes);
  for (let free = limit - sizeOf(least) + leastFree; ;) {
    const choices = free > leastFree ? solve(options, free, limit) : floor;
    const plan = planWith(choices);
    if (sizeOf(plan) > limit) {
      free = sum(chosen(choices), ({ bytes }) => bytes) - (sizeOf(plan) - limit);
      continue;
    }
    if (sizeOf(plan) < 0.99 * limit)
      notify(context, `No choice of types comes closer to ${label} than ${formatSize(sizeOf(plan))}.`);
    const costs = new Map(chosen(choices).map(({ cost }, at) => [tensors[at]?.name, cost]));
    return { ...plan, tensors: plan.tensors.map((tensor) => ({ ...tensor, predictedKl: costs.get(tensor.name) })) };
  }
}
