import { z } from 'zod';
import { modelError, usageError } from '../../runtime/errors.ts';
import type { Config } from '../config.ts';
import type { Family, ForwardTraits, GgufFacts } from '../family.ts';
import { projectorOf } from '../projectors/index.ts';
import { bert } from './bert.ts';
import { cohere2 } from './cohere2.ts';
import { commandR } from './command-r.ts';
import { deepseek2 } from './deepseek2.ts';
import { gemma2 } from './gemma2.ts';
import { gemma3 } from './gemma3.ts';
import { gemma4 } from './gemma4.ts';
import { glm4moe } from './glm4moe.ts';
import { gptOss } from './gpt-oss.ts';
import { gpt2 } from './gpt2.ts';
import { llama } from './llama.ts';
import { mistral3 } from './mistral3.ts';
import { mixtral } from './mixtral.ts';
import { phi3 } from './phi3.ts';
import { qwen2 } from './qwen2.ts';
import { qwen2moe } from './qwen2moe.ts';
import { qwen2vl } from './qwen2vl.ts';
import { qwen3 } from './qwen3.ts';
import { qwen3moe } from './qwen3moe.ts';
import { qwen3vl } from './qwen3vl.ts';
import { qwen3vlmoe } from './qwen3vlmoe.ts';
import { qwen35 } from './qwen35.ts';
import { qwen35moe } from './qwen35moe.ts';

const FAMILIES: Family[] = [
  bert,
  cohere2,
  commandR,
  deepseek2,
  gemma2,
  gemma3,
  gemma4,
  glm4moe,
  gpt2,
  gptOss,
  llama,
  mistral3,
  mixtral,
  phi3,
  qwen2,
  qwen2moe,
  qwen2vl,
  qwen3,
  qwen3moe,
  qwen3vl,
  qwen3vlmoe,
  qwen35,
  qwen35moe,
];

const architecturesOf = (families: Family[]) =>
  [...new Set(families.map(({ architecture }) => architecture))].join(', ');

/** The class decides. The model type stands in when the config names no class, or wraps a text model of any. */
export function familyOf(config: Config): Family {
  const wraps = projectorOf(config)?.takesAnyText;
  const { architectures, model_type: modelType } = (wraps ? config.inner('text_config') : config).read({
    architectures: z.array(z.string()).default([]),
    model_type: z.string().default(wraps ? 'llama' : ''),
  });
  const [className] = wraps ? [] : architectures;
  const family = FAMILIES.find(({ classes }) =>
    className ? Object.values(classes).flat().includes(className) : Object.hasOwn(classes, modelType),
  );
  if (family) return family;
  throw modelError(
    `${config.location} describes ${className || modelType || 'no known model'}, which cannot be converted to GGUF. ` +
      `Supported: ${architecturesOf(FAMILIES)}. If it is one of these under another name, say which with --family. ` +
      'A GGUF file of any architecture works as a source, and sdnq: targets take any model.',
  );
}

/** By llama.cpp's name for it, or transformers' model type. */
export function familyNamed(name: string): Family {
  const family = FAMILIES.find(({ architecture, classes }) => architecture === name || Object.hasOwn(classes, name));
  if (family) return family;
  throw usageError(`--family: "${name}" is not one of ${architecturesOf(FAMILIES)}.`);
}

export function forwardTraitsOf(architecture: string, label: string): ForwardTraits {
  const runnable = FAMILIES.filter(({ forward }) => forward);
  const traits = runnable.find((family) => family.architecture === architecture)?.forward;
  if (traits) return traits;
  throw modelError(
    `${label} is a ${architecture} model, and bitpress runs only ${architecturesOf(runnable)}. ` +
      'Make an importance matrix with llama-imatrix, and give it to quantize with --imatrix.',
  );
}

/** The family that a GGUF file belongs to, and the config that it was made from. */
export function familyOfGguf(architecture: string, facts: GgufFacts, label: string) {
  for (const family of FAMILIES) {
    const fields = family.architecture === architecture && family.configOf?.(facts);
    if (fields) return { family, fields };
  }
  const known = architecturesOf(FAMILIES.filter(({ configOf }) => configOf));
  throw modelError(
    `${label} has the architecture "${architecture}", which cannot be turned back into a transformers model. Supported: ${known}.`,
  );
}
