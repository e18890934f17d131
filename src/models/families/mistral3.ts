import { gguf } from '../../formats/gguf/values.ts';
import { describeDecoder, readDecoder } from '../decoder.ts';
import type { Family } from '../family.ts';
import { readRope } from '../rope.ts';
import { LLAMA } from './llama.ts';

export const mistral3: Family = {
  architecture: 'mistral3',
  classes: { ministral3: ['Ministral3ForCausalLM'], mistral3: ['Mistral3ForConditionalGeneration'] },
  forward: { adjacentPairs: true },
  describe(config, shapeOf) {
    const { llama_4_scaling_beta: temperature } = readRope(config);
    const keys = { 'attention.temperature_scale': temperature ? gguf.f32(temperature) : undefined };
    return describeDecoder(readDecoder(config, shapeOf, { max_position_embeddings: 131072 }), { ...LLAMA, keys });
  },
};
