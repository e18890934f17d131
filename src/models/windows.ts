import { z } from 'zod';
import { gguf } from '../formats/gguf/values.ts';
import { range } from '../runtime/sizes.ts';
import { type Config, count } from './config.ts';
import type { Keys } from './family.ts';

interface Stack {
  config: Config;
  layers: number;
  context: number;
}

/** Which layers attend to the whole context: as the config lists them, or else the last of every `period`. */
export function fullLayers({ config, layers }: Stack, period: number): boolean[] {
  const { layer_types: types } = config.read({ layer_types: z.array(z.string()).length(layers).optional() });
  return range(layers).map((layer) => (types ? types[layer] === 'full_attention' : layer % period === period - 1));
}

/** llama.cpp has the pattern of most families built in. */
export function requirePeriod(stack: Stack, period: number): void {
  const { sliding_window_pattern: stated } = stack.config.read({
    sliding_window_pattern: count.default(period).catch(period),
  });
  const stray = fullLayers(stack, stated).findIndex((isFull, layer) => isFull !== (layer % period === period - 1));
  if (stray >= 0)
    throw stack.config.unsupported(
      'layer_types',
      `another kind at layer ${stray}`,
      `full attention in every ${period} layers' last`,
    );
}

/** Without a period, llama.cpp attends to the whole context, which is the same model only within the window. */
export function describeWindows(stack: Stack, period: number | 'any' | undefined): { keys: Keys; notices: string[] } {
  const { config, context } = stack;
  if (period) {
    if (period !== 'any') requirePeriod(stack, period);
    return {
      keys: { 'attention.sliding_window': gguf.u32(config.read({ sliding_window: count }).sliding_window) },
      notices: [],
    };
  }
  const { sliding_window: window, use_sliding_window: windowed } = config.read({
    sliding_window: z.int().min(0).optional(),
    use_sliding_window: z.boolean().default(true),
  });
  const notice = `llama.cpp has no sliding window for this family, so past ${window} tokens it departs from the original.`;
  return { keys: {}, notices: windowed && window && window < context ? [notice] : [] };
}
