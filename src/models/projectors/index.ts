import { z } from 'zod';
import type { Config } from '../config.ts';
import { gemma3 } from './gemma3.ts';
import { llava } from './llava.ts';
import type { Projector } from './projector.ts';
import { qwen3vl } from './qwen3vl.ts';
import { qwen25vl } from './qwen25vl.ts';
import { smolvlm } from './smolvlm.ts';

const PROJECTORS: Projector[] = [gemma3, llava, qwen25vl, qwen3vl, smolvlm];

export function projectorOf(config: Config): Projector | undefined {
  const { model_type: modelType } = config.read({ model_type: z.string().default('') });
  return PROJECTORS.find(({ modelTypes }) => modelTypes.includes(modelType));
}
