// A small model whose activations are correlated and uneven, as a trained one's are, so that calibration has work to do.
import { join } from 'node:path';
import { evaluate } from '../../src/index.ts';
import { scratch } from './files.ts';
import { writeLlama } from './models.ts';

export const TEXT = join(import.meta.dirname, '../../texts/english.txt');
export const FEW = { context: 64, chunks: 8, device: 'cpu' } as const;
export const CALIBRATED = { calibrate: TEXT, ...FEW };

export function enliven(tensors) {
  for (const [name, { values }] of Object.entries<{ values: Float32Array }>(tensors))
    if (name.includes('norm')) values.set(values.map((value) => Math.exp(25 * value)));
}

export function livelyLlama(config = {}) {
  const source = join(scratch(), 'tiny');
  writeLlama(source, { config: { intermediate_size: 512, ...config }, edit: enliven });
  return source;
}

/** Each model's KL divergence, on other text than `TEXT`. */
export async function divergences(against, ...source) {
  const text = join(import.meta.dirname, '../../texts/maths.txt');
  return (await evaluate({ source, against, text, ...FEW, chunks: 4 })).models.map(({ kl }) => kl as number);
}
