import type { DecodeKernel, EncodeKernel, Kernels } from './kernels.ts';
import type { FloatType } from './types.ts';

export function encodeFloats(kernels: Kernels, type: FloatType, source: number, count: number, out: number): void {
  (kernels.exports[`encode${type}`] as EncodeKernel)(source, 1, count, 0, out);
}

/** Rounds floats in place to those that a narrower type can hold. */
export function roundFloats(kernels: Kernels, type: FloatType, values: number, count: number): void {
  if (type === 'F32') return;
  using _ = kernels.scope();
  const narrow = kernels.allocate(count * 2);
  encodeFloats(kernels, type, values, count, narrow);
  (kernels.exports[`decode${type}`] as DecodeKernel)(narrow, count, values);
}
