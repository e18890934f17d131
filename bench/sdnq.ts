import { rmSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { python } from '../test/peers/peers.ts';
import { bitpress, table, typicalSeconds } from './work.ts';

export const SDNQ_RECIPES = {
  'uint4, groups of 128': { weights_dtype: 'uint4', group_size: 128 },
  'uint3, groups of 128': { weights_dtype: 'uint3', group_size: 128 },
  'uint2, groups of 128': { weights_dtype: 'uint2', group_size: 128 },
  int8: { weights_dtype: 'int8' },
  'uint4 with SVD': { weights_dtype: 'uint4', use_svd: true },
  'dynamic from uint4': { weights_dtype: 'uint4', use_dynamic_quantization: true },
};

export function writeSdnq(model: string, recipe: object, output: string, ...flags: (string | number)[]) {
  const settings = Object.entries(recipe).flatMap(([field, value]) => ['--sdnq', `${field}=${value}`]);
  return bitpress('quantize', model, '--to', 'sdnq', ...settings, '-o', output, '--force', ...flags);
}

export function benchSdnq(model: string, threads: number, wanted: (target: string) => boolean): void {
  const [weights, output] = [join(model, 'model.safetensors'), join(dirname(model), 'sdnq')];
  const row = table('recipe', 'sdnq, without its imports', 'bitpress', 'times faster');
  for (const [name, recipe] of Object.entries(SDNQ_RECIPES).filter(([name]) => wanted(`sdnq:${name}`))) {
    const theirs = typicalSeconds(weights, output, () =>
      python('time_sdnq.py', model, JSON.stringify(recipe), output, String(threads)),
    );
    const ours = typicalSeconds(weights, output, () => writeSdnq(model, recipe, output, '--threads', threads));
    row(name, `${theirs.toFixed(1)} s`, `${ours.toFixed(2)} s`, (theirs / ours).toFixed(1));
  }
  rmSync(output, { force: true, recursive: true });
}
