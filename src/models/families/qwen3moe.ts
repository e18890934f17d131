import type { Config } from '../config.ts';
import { decoderConfig, describeDecoder, readDecoder, type Variation } from '../decoder.ts';
import { expertsConfig, readExperts, routedExperts } from '../experts.ts';
import type { Family } from '../family.ts';
import { QWEN_DEFAULTS } from './qwen2.ts';

export function qwen3Experts(config: Config, normalizesByDefault: boolean): Variation {
  config.require('norm_topk_prob', true, normalizesByDefault);
  const experts = readExperts(config);
  return { headNorms: true, keys: experts.keys, feedForward: (layer) => routedExperts(layer, experts) };
}

export const qwen3moe: Family = {
  architecture: 'qwen3moe',
  classes: { qwen3_moe: ['Qwen3MoeForCausalLM'] },
  forward: {},
  describe: (config, shapeOf) =>
    describeDecoder(readDecoder(config, shapeOf, QWEN_DEFAULTS), qwen3Experts(config, false)),
  configOf: (facts) => ({ ...decoderConfig(facts), ...expertsConfig(facts), norm_topk_prob: true }),
};
