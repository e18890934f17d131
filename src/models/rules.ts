// The vocabulary in which a family says what its tensors are called and what becomes of them.
import { affine, picked, reshaped, sliced, stacked, transposed, type View } from '../checkpoint/view.ts';
import { listOf, modelError } from '../runtime/errors.ts';
import { product, range } from '../runtime/sizes.ts';

/** What is done to a tensor on its way into GGUF. Views are rows of the last axis. */
export interface Change {
  /** The shape that it gives, if another. */
  shape?: number[];
  apply(view: View): View;
  undo?(view: View): View;
}

export interface TensorRule {
  /** Its GGUF name. */
  name: string;
  /** Its checkpoint name without the family's prefix; or several, which are stacked along a new first axis. */
  source: string | string[];
  /** The shape of each source. */
  shape: number[];
  optional?: boolean;
  change?: Change | undefined;
}

export const shapeAfter = ({ source, shape, change }: TensorRule) =>
  change?.shape ?? (Array.isArray(source) ? [source.length, ...shape] : shape);

export function weight(name: string, source: string, shape: number[], change?: Change): TensorRule {
  return { name: `${name}.weight`, source: `${source}.weight`, shape, change };
}

export function bias(name: string, source: string, size: number, change?: Change): TensorRule {
  return { name: `${name}.bias`, source: `${source}.bias`, shape: [size], change };
}

export function biased(name: string, source: string, shape: number[]): TensorRule[] {
  return [weight(name, source, shape), bias(name, source, shape[0] as number)];
}

export const optional = (rule: TensorRule): TensorRule => ({ ...rule, optional: true });

/** Rules whose names are relative to one layer or part, with their full names. */
export function under(prefix: string, sourcePrefix: string, rules: TensorRule[]): TensorRule[] {
  const full = (source: string) => `${sourcePrefix}.${source}`;
  return rules.map((rule) => ({
    ...rule,
    name: `${prefix}.${rule.name}`,
    source: Array.isArray(rule.source) ? rule.source.map(full) : full(rule.source),
  }));
}

export function forEachLayer(layers: number, sourcePrefix: string, rules: TensorRule[], prefix = 'blk'): TensorRule[] {
  return range(layers).flatMap((layer) => under(`${prefix}.${layer}`, `${sourcePrefix}.${layer}`, rules));
}

export const transposing = (shape: number[]): Change => ({
  shape: shape.toReversed(),
  apply: transposed,
  undo: transposed,
});

/** For norms that store their gain less one. */
export const PLUS_ONE: Change = { apply: (view) => affine(view, 1, 1), undo: (view) => affine(view, 1, -1) };

/** Reorders runs of `length` values: in every `order.length` of them, run i comes from run `order[i]`. */
export function reordering(order: number[], length: number): Change {
  const inverse = range(order.length).sort((a, b) => (order[a] as number) - (order[b] as number));
  const by = (places: number[]) => (view: View) => picked(reshaped(view, length), places.length, places);
  return { apply: by(order), undo: by(inverse) };
}

/** Rotary pairs lie half a head apart in the checkpoint, and llama.cpp wants them adjacent. */
export const pairingRotary = (headSize: number, columns: number) =>
  reordering(
    range(headSize).map((row) => ((row % 2) * headSize) / 2 + Math.floor(row / 2)),
    columns,
  );

/** Treats a tensor as `shape[0]` matrices, and makes one matrix of the new `shape` from each. */
export function eachMatrix(shape: number[], change: (matrix: View) => View): Change {
  const [count = 1] = shape;
  const apply = (view: View) =>
    stacked(range(count).map((at) => change(sliced(view, (at * view.rows) / count, view.rows / count))));
  return { shape, apply };
}

/** The `index`th run of the tensor that has this shape. */
export function part(index: number, shape: number[]): Change {
  const rows = product(shape.slice(0, -1));
  return { shape, apply: (view) => sliced(reshaped(view, shape.at(-1) as number), index * rows, rows) };
}

/** Finds each rule's tensors. All that does not fit is reported at once. */
export function pairRules<Tensor extends { name: string; shape: number[] }>(
  rules: TensorRule[],
  tensors: Map<string, Tensor>,
  subject: string,
) {
  const [missing, misshapen, unknown] = [new Set<string>(), new Set<string>(), new Map(tensors)];
  const pairs = rules.flatMap((rule) => {
    const found = [rule.source].flat().flatMap((source) => {
      const tensor = tensors.get(source);
      unknown.delete(source);
      if (!tensor && !rule.optional) missing.add(source);
      if (tensor && String(tensor.shape) !== String(rule.shape))
        misshapen.add(`${tensor.name} is [${tensor.shape}], not [${rule.shape}]`);
      return tensor ?? [];
    });
    return found.length > 0 ? [{ rule, tensors: found as [Tensor, ...Tensor[]] }] : [];
  });
  const faults = {
    Missing: [...missing],
    'Wrong shape': [...misshapen],
    Unknown: [...unknown.values()].map(({ name }) => name),
  };
  const lines = Object.entries(faults).flatMap(([label, names]) =>
    names.length > 0 ? `\n  ${label}: ${listOf(names, 40)}` : [],
  );
  if (lines.length === 0) return pairs;
  const override = unknown.size > 0 ? ' --drop-tensors PATTERN leaves out tensors that the model does not need.' : '';
  throw modelError(
    `${subject}${lines.join('')}\nCheck that the config and every shard come from the same save.${override}`,
  );
}
