import { gguf } from '../../formats/gguf/values.ts';
import { describeDecoder, readDecoder } from '../decoder.ts';
import type { Family } from '../family.ts';
import { weight } from '../rules.ts';

export const phi3: Family = {
  architecture: 'phi3',
  classes: { phi3: ['Phi3ForCausalLM'] },
  forward: {},
  describe: (config, shapeOf) =>
    describeDecoder(
      readDecoder(config, shapeOf, {
        max_position_embeddings: 4096,
        original_max_position_embeddings: 4096,
        rms_norm_eps: 1e-5,
      }),
      {
        rope: { isPartial: true, takes: 'longrope' },
        attention: ({ width, heads, keyHeads, headSize }) => [
          weight('attn_qkv', 'self_attn.qkv_proj', [(heads + 2 * keyHeads) * headSize, width]),
          weight('attn_output', 'self_attn.o_proj', [width, heads * headSize]),
        ],
        feedForward: ({ width, innerWidth }) => [
          weight('ffn_up', 'mlp.gate_up_proj', [2 * innerWidth, width]),
          weight('ffn_down', 'mlp.down_proj', [width, innerWidth]),
        ],
        keys: { 'attention.sliding_window': gguf.u32(0) },
      },
    ),
};
