import { gguf } from '../../formats/gguf/values.ts';
import type { Keys } from '../../models/family.ts';
import { product, sum } from '../../runtime/sizes.ts';
import type { SourceTensor } from './source.ts';

const SIZE = /^(\d+x|[ae])?\d+(\.\d+)?[kmbt]$/i;
const FINETUNE = /^(instruct|chat|it|base|pt|vision|lora)$/i;
const VERSION = /^v\d+(\.\d+)*$/i;

function rounded(weights: number): string {
  const power = Math.max(1, Math.min(4, Math.floor(Math.log10(weights) / 3)));
  const value = weights / 1000 ** power;
  return `${value.toFixed(value < 10 ? 1 : 0)}${'KMBT'[power - 1]}`;
}

/** For experts: their number, times the size of the model with one of them. */
function sizeLabel(tensors: SourceTensor[]): string {
  const isExperts = ({ name }: SourceTensor) => name.includes('_exps.');
  const count = tensors.find(isExperts)?.shape[0];
  const weights = sum(tensors, (tensor) => product(tensor.shape.slice(isExperts(tensor) ? 1 : 0)));
  return `${count ? `${count}x` : ''}${rounded(weights)}`;
}

/** llama.cpp names a file BASE-SIZE-FINETUNE-VERSION-TYPE. This gives all before the type, and its keys under `general.`. */
export function describeName(name: string, tensors: SourceTensor[]): { stem: string; keys: Keys } {
  const words = name.trim().split(/[-\s]+/);
  const stop = words.findIndex((word, at) => at > 0 && [SIZE, FINETUNE, VERSION].some((kind) => kind.test(word)));
  const rest = stop < 0 ? [] : words.splice(stop);
  const kinds = Object.groupBy(rest, (word) =>
    SIZE.test(word) ? 'size' : VERSION.test(word) ? 'version' : 'finetune',
  );
  const parts = {
    basename: words.join('-'),
    size_label: kinds.size?.join('-').toUpperCase().replace('X', 'x') ?? sizeLabel(tensors),
    finetune: kinds.finetune?.join('-'),
    version: kinds.version?.join('-'),
  };
  const stated = Object.entries(parts).filter((entry): entry is [string, string] => !!entry[1]);
  return {
    stem: stated.map(([, part]) => part).join('-'),
    keys: { name: gguf.string(name), ...Object.fromEntries(stated.map(([key, part]) => [key, gguf.string(part)])) },
  };
}
