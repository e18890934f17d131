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
export * from './blocks/iq1_m';
export * from './blocks/iq1_s';
export * from './blocks/iq2_s';
export * from './blocks/iq2_xs';
export * from './blocks/iq2_xxs';
export * from './blocks/iq3_s';
export * from './blocks/iq3_xxs';
export * from './blocks/iq4_nl';
export * from './blocks/iq4_xs';
export * from './blocks/mxfp4';
export * from './blocks/q1_0';
export * from './blocks/tq1_0';
export * from './blocks/tq2_0';
export * from './feedback/cholesky';
export { beginSteering, endSteering, reorderColumns } from './feedback/steer';
export * from './groups/steer';
export { roundQuip, steerQuip, tuneQuip, useQuip } from './quip/codes';
export * from './quip/layout';
export * from './scan';
