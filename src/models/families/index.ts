import { z } from 'zod';
import { modelError } from '../../runtime/errors.ts';
import type { Config } from '../config.ts';
import type { Family } from '../family.ts';
import { gpt2 } from './gpt2.ts';
import { llama } from './llama.ts';
import { qwen2 } from './qwen2.ts';
import { qwen3 } from './qwen3.ts';

const FAMILIES: Family[] = [gpt2, llama, qwen2, qwen3];

/** The class decides. The model type stands in only when the config names no class. */
export function familyOf(config: Config): Family {
  const { architectures, model_type: modelType } = config.read({
    architectures: z.array(z.string()).default([]),
    model_type: z.string().default(''),
  });
  const [className] = architectures;
  const family = FAMILIES.find(({ classes }) =>
    className ? Object.values(classes).flat().includes(className) : Object.hasOwn(classes, modelType),
  );
  if (family) return family;
  const known = FAMILIES.flatMap(({ classes }) => Object.values(classes).map(([name]) => name)).join(', ');
  throw modelError(
    `${config.location} describes ${className || modelType || 'no known model'}, which cannot be converted to GGUF. ` +
      `Supported: ${known}. A GGUF file of any architecture works as a source, and sdnq: targets take any model.`,
  );
}

export function familyOfArchitecture(architecture: string, label: string): Family {
  const family = FAMILIES.find((candidate) => candidate.architecture === architecture);
  if (family) return family;
  const known = FAMILIES.map((candidate) => candidate.architecture).join(', ');
  throw modelError(
    `${label} has the architecture "${architecture}", which cannot be turned back into a transformers model. Supported: ${known}.`,
  );
}
