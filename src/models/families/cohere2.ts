import { describeDecoder, readDecoder } from '../decoder.ts';
import type { Family } from '../family.ts';
import { cohere, cohereConfig } from './command-r.ts';

export const cohere2: Family = {
  architecture: 'cohere2',
  classes: { cohere2: ['Cohere2ForCausalLM'] },
  forward: { adjacentPairs: true, windowPeriod: 4, localRope: 'only' },
  describe(config, shapeOf) {
    config.require('rotary_pct', 1, 1);
    return describeDecoder(readDecoder(config, shapeOf, { max_position_embeddings: 8192, sliding_window: 4096 }), {
      ...cohere(config),
      windowPeriod: 4,
    });
  },
  configOf: cohereConfig,
};
