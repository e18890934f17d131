/** How numbers of one type are laid out. */
export interface TypeLayout {
  /** Its number in a GGUF file. */
  ggmlId?: number;
  blockSize: number;
  blockBytes: number;
  /**
   * Present for the types that have kernels: the relative RMS error that no sound tile exceeds,
   * whatever its values. Ordinary weights give about a fifth of it.
   */
  errorLimit?: number;
}

const scalar = (bytes: number, ggmlId?: number, errorLimit?: number) => block(1, bytes, ggmlId, errorLimit);

function block(blockSize: number, blockBytes: number, ggmlId?: number, errorLimit?: number): TypeLayout {
  return { blockSize, blockBytes, ggmlId, errorLimit };
}

/** Every type that a safetensors or GGUF file can hold, under the name that those formats give it. */
export const TYPES = {
  F32: scalar(4, 0, 0),
  F16: scalar(2, 1, 0.001),
  BF16: scalar(2, 30, 0.004),
  Q8_0: block(32, 34, 8, 0.04),
  Q4_0: block(32, 18, 2, 0.5),
  Q4_1: block(32, 20, 3, 0.4),
  Q5_0: block(32, 22, 6, 0.3),
  Q5_1: block(32, 24, 7, 0.25),
  Q2_K: block(256, 84, 10, 0.9),
  Q3_K: block(256, 110, 11, 0.7),
  Q4_K: block(256, 144, 12, 0.45),
  Q5_K: block(256, 176, 13, 0.3),
  Q6_K: block(256, 210, 14, 0.12),
  IQ1_S: block(256, 50, 19, 0.999),
  IQ1_M: block(256, 56, 29, 0.999),
  IQ2_XXS: block(256, 66, 16, 0.99),
  IQ2_XS: block(256, 74, 17, 0.95),
  IQ2_S: block(256, 82, 22, 0.95),
  IQ3_XXS: block(256, 98, 18, 0.8),
  IQ3_S: block(256, 110, 21, 0.8),
  IQ4_NL: block(32, 18, 20, 0.5),
  IQ4_XS: block(256, 136, 23, 0.5),
  TQ1_0: block(256, 54, 34, 0.999),
  TQ2_0: block(256, 66, 35, 0.999),
  MXFP4: block(32, 17, 39, 0.5),
  NVFP4: block(64, 36, 40),
  Q1_0: block(128, 18, 41, 0.999),
  Q2_0: block(64, 18, 42),
  F64: scalar(8, 28),
  F8_E4M3: scalar(1),
  F8_E5M2: scalar(1),
  F8_E4M3FNUZ: scalar(1),
  F8_E5M2FNUZ: scalar(1),
  F8_E8M0: scalar(1),
  BOOL: scalar(1),
  I8: scalar(1, 24),
  I16: scalar(2, 25),
  I32: scalar(4, 26),
  I64: scalar(8, 27),
  U8: scalar(1),
  U16: scalar(2),
  U32: scalar(4),
  U64: scalar(8),
} satisfies Record<string, TypeLayout>;

export type TypeName = keyof typeof TYPES;

export type FloatType = 'F32' | 'F16' | 'BF16';

export function isTypeName(name: string): name is TypeName {
  return Object.hasOwn(TYPES, name);
}

export function byteLength(type: TypeName, count: number): number {
  return (count / TYPES[type].blockSize) * TYPES[type].blockBytes;
}

export function hasKernels(type: TypeName): boolean {
  return TYPES[type].errorLimit !== undefined;
}

export function isQuantized(type: TypeName): boolean {
  return TYPES[type].blockSize > 1;
}

export function isPlainFloat(type: TypeName): type is FloatType {
  return type === 'F32' || type === 'F16' || type === 'BF16';
}
