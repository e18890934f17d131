import { derived, reshaped, sizeOf, storedView, transposed, type View } from '../../checkpoint/view.ts';
import type { NumberFormat } from '../../codecs/numbers.ts';
import { type Packing, packedBytes } from '../../codecs/packing.ts';
import type { FloatType } from '../../codecs/types.ts';
import type { StoredTensor } from '../../formats/stored-tensor.ts';
import type { ModuleMap } from '../../models/modules/module-map.ts';
import { modelError } from '../../runtime/errors.ts';
import { MiB, product } from '../../runtime/sizes.ts';
import { type Weight, weightOf } from '../weight.ts';

/** A checkpoint's tensors while a scheme takes its own out of them. */
export class Pile {
  readonly tensors: Map<string, StoredTensor>;
  readonly modules: ModuleMap;
  /** The model's float type. */
  readonly type: FloatType;
  /** The quantization_config, and where it came from. */
  readonly settings: Record<string, unknown>;
  readonly location: string;
  readonly config: Record<string, unknown>;

  constructor(fields: Pick<Pile, 'tensors' | 'modules' | 'type' | 'settings' | 'location' | 'config'>) {
    ({
      tensors: this.tensors,
      modules: this.modules,
      type: this.type,
      settings: this.settings,
      location: this.location,
      config: this.config,
    } = fields);
  }

  /** What precedes `suffix` in each name that has it. */
  namesEnding(suffix: string | RegExp): string[] {
    const strip = (name: string) =>
      typeof suffix === 'string'
        ? name.endsWith(suffix)
          ? name.slice(0, -suffix.length)
          : name
        : name.replace(suffix, '');
    return [...this.tensors.keys()].filter((name) => strip(name) !== name).map(strip);
  }

  take(name: string): StoredTensor | undefined {
    const tensor = this.tensors.get(name);
    this.tensors.delete(name);
    return tensor;
  }

  need(name: string): StoredTensor {
    const tensor = this.take(name);
    if (tensor) return tensor;
    throw modelError(
      `Tensor ${name} is missing, and its module cannot be decoded without it. Fetch the checkpoint again, or start from the original.`,
    );
  }

  /** A module's weight from its [out, in] matrix. These schemes turn GPT-2's Conv1D round, so it is turned back. */
  linear(path: string, matrix: View, type = this.type): Weight {
    const name = `${path}.weight`;
    const values = this.modules.describe(name, 2).kind === 'transposedLinear' ? transposed(matrix) : matrix;
    return weightOf(name, [values.rows, values.columns], values, type);
  }
}

/** Takes its tensors out of the pile, and gives the weights that they stand for. */
export type Scheme = (pile: Pile) => Weight[] | Promise<Weight[]>;

export function mismatch({ name, type, shape, file }: StoredTensor, expected: string): Error {
  return modelError(`${file.location}: tensor ${name} is ${type} [${shape}], but its quantization needs ${expected}.`);
}

/** A tensor's bytes as a matrix of packed codes, which they must fill. */
export function codesOf(
  tensor: StoredTensor,
  packing: Packing,
  format: NumberFormat,
  rows: number,
  columns: number,
  bytes: View = storedView(tensor),
): View {
  if (tensor.isTransposed || packedBytes(packing, rows * columns) !== tensor.bytes)
    throw mismatch(tensor, `${rows} x ${columns} codes of ${packing.bits} bits`);
  return { ...derived('codes', bytes, { packing, format }), rows, columns } as View;
}

/** `view`, which holds `tensor`'s values, as one value for each block of a matrix. */
export function gridOf(
  tensor: StoredTensor,
  view: View,
  matrix: View,
  [blockRows, blockColumns]: [number, number],
): View {
  const [rows, columns] = [Math.ceil(matrix.rows / blockRows), Math.ceil(matrix.columns / blockColumns)];
  if (sizeOf(view) !== rows * columns) throw mismatch(tensor, `${rows} x ${columns} values`);
  return reshaped(view, columns);
}

/** The matrices that a tensor's leading axes stack. */
export function matricesOf(tensor: StoredTensor, count: number): StoredTensor[] {
  if (count === 1) return [tensor];
  if (tensor.shape[0] !== count) throw mismatch(tensor, `a first axis of ${count}`);
  const bytes = tensor.bytes / count;
  return Array.from({ length: count }, (_, at) => ({
    ...tensor,
    shape: tensor.shape.slice(1),
    offset: tensor.offset + at * bytes,
    bytes,
  }));
}

/** The bytes of a small tensor that planning needs. */
export async function bytesOf(tensor: StoredTensor): Promise<Uint8Array> {
  if (tensor.bytes > 4 * MiB) throw mismatch(tensor, 'a small table');
  return tensor.file.read(tensor.offset, tensor.bytes);
}

const SMALL_ARRAYS = { F32: Float32Array, I32: Int32Array, I64: BigInt64Array, U8: Uint8Array };

export async function valuesOf(tensor: StoredTensor, count = product(tensor.shape)): Promise<number[]> {
  if (!Object.hasOwn(SMALL_ARRAYS, tensor.type) || product(tensor.shape) !== count)
    throw mismatch(tensor, `${count} values in F32 or integers`);
  const array = new SMALL_ARRAYS[tensor.type as 'F32']((await bytesOf(tensor)).buffer as ArrayBuffer);
  return Array.from(array, Number);
}

/** Decodes modules a few at a time, since each may need a trip to the Hub. */
export async function eachModule(paths: string[], decode: (path: string) => Promise<Weight>): Promise<Weight[]> {
  const weights: Weight[] = [];
  for (let first = 0; first < paths.length; first += 16)
    weights.push(...(await Promise.all(paths.slice(first, first + 16).map(decode))));
  return weights;
}
