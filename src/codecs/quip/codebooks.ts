/** quip-sharp's three codebooks, by bits for each weight. Weights are scaled to an RMS of `usualGain` by default. */
export const CODEBOOKS = {
  2: { name: 'E8P12', id: 7, version: 1, usualGain: 1.03, residualScale: 1 },
  3: { name: 'E8P12RVQ3B', id: 18, version: 0, usualGain: 0.98, residualScale: 2.04 },
  4: { name: 'E8P12RVQ4B', id: 17, version: 1, usualGain: 1.03, residualScale: 3.45 },
} as const;

export type QuipBits = keyof typeof CODEBOOKS;

/** The modules of a layer, and the matrices that each one stacks. */
export const MODULES = {
  'self_attn.qkv_proj': ['self_attn.q_proj', 'self_attn.k_proj', 'self_attn.v_proj'],
  'self_attn.o_proj': ['self_attn.o_proj'],
  'mlp.upgate_proj': ['mlp.up_proj', 'mlp.gate_proj'],
  'mlp.down_proj': ['mlp.down_proj'],
};

/** Codes lie in tiles of this shape. */
export const [TILE_ROWS, TILE_COLUMNS] = [16, 64];
