export * from './algebra';
export * from './blocks/q2_k';
export * from './blocks/q3_k';
export * from './blocks/q4_0';
export * from './blocks/q4_1';
export * from './blocks/q4_k';
export * from './blocks/q5_0';
export * from './blocks/q5_1';
export * from './blocks/q5_k';
export * from './blocks/q6_k';
export * from './blocks/q8_0';
export * from './codes';
export * from './compare';
export * from './floats';
export * from './groups/fit';
export * from './groups/round';
export * from './transpose';

/** The first byte that the kernels' own scratch space does not use. */
export function heapStart(): usize {
  return __heap_base;
}
