import { basename } from 'node:path';
import type { Publisher } from '../publish/publisher.ts';
import { upload } from '../publish/upload.ts';
import { VERSION } from '../runtime/version.ts';
import type { Operation } from './operation.ts';
import { publicName } from './push.ts';
import type { QuantizeOptions } from './quantize-options.ts';
import type { QuantizeResult } from './quantize-result.ts';

/** The options that decide the weights. Of those that name a file, only the name is published. */
const RECIPE = [
  'groupSize',
  'svdRank',
  'dynamic',
  'sdnq',
  'pure',
  'tensorType',
  'outputTensorType',
  'tokenEmbeddingType',
  'leaveOutputTensor',
  'includeWeights',
  'excludeWeights',
  'pruneLayers',
  'foldScales',
  'damping',
  'tune',
  'rescale',
] as const;
const RECIPE_FILES = ['imatrix', 'config', 'tensorTypeFile', 'lora', 'calibrate'] as const;

function recipeOf(target: string, options: QuantizeOptions): string {
  const settings = [
    ...RECIPE.map((name) => [name, options[name]]),
    ...RECIPE_FILES.map((name) => [name, typeof options[name] === 'string' ? basename(options[name]) : options[name]]),
  ];
  const stated = settings
    .filter(([, value]) => value !== undefined)
    .map(([name, value]) => `, ${name} ${JSON.stringify(value)}`);
  return `bitpress ${VERSION}, ${target}${stated.join('')}`;
}

export function pushOutputs(
  { outputs }: QuantizeResult,
  options: QuantizeOptions,
  publisher: Publisher,
  operation: Operation,
) {
  const models = outputs.map(({ target, path, files, tensors }) => ({
    path: /^(sdnq|hf|quip):/.test(target) ? path : (files[0]?.path ?? path),
    source: publicName(options.source),
    recipe: recipeOf(target, options),
    errors: tensors,
  }));
  return upload(
    models,
    publisher,
    options.public ?? false,
    { threads: options.threads, memory: options.memory },
    operation,
  );
}
