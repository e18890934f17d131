import { derived, reshaped, storedView, transposed, type View } from '../checkpoint/view.ts';
import * as numbers from '../codecs/numbers.ts';
import { type FloatType, hasKernels, isPlainFloat, type TypeName } from '../codecs/types.ts';
import type { StoredTensor } from '../formats/stored-tensor.ts';
import { modelError } from '../runtime/errors.ts';

/** A tensor as the unquantized model has it, whatever it is stored as. */
export interface Weight {
  name: string;
  shape: number[];
  /** Rows of its last axis. */
  view: View;
  /** The type that a plain checkpoint would hold it in. */
  type: TypeName;
  /** A block type of GGUF's that holds its values exactly. */
  exactType?: TypeName;
}

export type Weights = Map<string, Weight>;

const NUMBER_FORMATS: Partial<Record<TypeName, numbers.NumberFormat>> = {
  F8_E4M3: numbers.E4M3,
  F8_E5M2: numbers.E5M2,
  F8_E4M3FNUZ: numbers.E4M3_FNUZ,
  F8_E5M2FNUZ: numbers.E5M2_FNUZ,
  F8_E8M0: numbers.E8M0,
  U8: numbers.unsigned(8),
  I8: numbers.twosComplement(8),
  I16: numbers.twosComplement(16),
  I32: numbers.twosComplement(32),
};

export const isFloat8 = (type: TypeName) => type.startsWith('F8_');

/** A tensor's values, whatever its type. `format` overrules what its bytes stand for. */
export function numbersOf(tensor: StoredTensor, format = NUMBER_FORMATS[tensor.type]): View {
  const stored = storedView(tensor);
  if (!format && !hasKernels(tensor.type)) {
    throw modelError(`${tensor.file.location}: tensor ${tensor.name} is ${tensor.type}, which cannot be decoded.`);
  }
  const values = format
    ? derived('codes', stored, { packing: { order: 'stream', bits: format.bits }, format })
    : stored;
  return tensor.isTransposed ? transposed(reshaped(values, values.rows)) : values;
}

/** Integers and other buffers keep their bytes, and 8-bit floats without a scale are widened. */
export function plainWeight(tensor: StoredTensor, widened: FloatType): Weight {
  const { name, shape, type } = tensor;
  const isDecoded = isPlainFloat(type) || isFloat8(type);
  if (tensor.isTransposed && !isDecoded)
    throw modelError(
      `${tensor.file.location}: the ${type} tensor ${name} is stored transposed. Save it again as safetensors.`,
    );
  return {
    name,
    shape,
    view: isDecoded ? numbersOf(tensor) : storedView(tensor),
    type: isFloat8(type) ? widened : type,
  };
}

export function weightOf(name: string, shape: number[], values: View, type: FloatType): Weight {
  return { name, shape, view: reshaped(values, shape.at(-1) ?? 1), type };
}

const FLOAT_TYPES: Record<string, FloatType> = { float32: 'F32', float16: 'F16', bfloat16: 'BF16' };

export const floatTypeNamed = (name: unknown) =>
  typeof name === 'string' && Object.hasOwn(FLOAT_TYPES, name) ? FLOAT_TYPES[name] : undefined;
export const torchNameOf = (type: FloatType) => Object.keys(FLOAT_TYPES).find((name) => FLOAT_TYPES[name] === type);
