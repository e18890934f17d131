import { globSync, mkdirSync, mkdtempDisposableSync, statSync } from 'node:fs';
import { availableParallelism } from 'node:os';
import { join } from 'node:path';
import { SDNQ_RECIPES, writeSdnq } from '../bench/sdnq.ts';
import { bitpress, table, WORK } from '../bench/work.ts';
import { sum } from '../src/runtime/sizes.ts';
import { download, python } from '../test/peers/peers.ts';

/**
 * Squared error and KL divergence at the settings that the benchmark times, with both sides loaded by sdnq. With a
 * `calibration`, ours have feedback, and --size stands against sdnq's dynamic types.
 */
export function measureSdnq(repo: string, evaluationText: string, calibration?: string): void {
  mkdirSync(WORK, { recursive: true });
  using folder = mkdtempDisposableSync(join(WORK, 'sdnq-'));
  const model = download(repo);
  const recipes = Object.entries(SDNQ_RECIPES).filter(([name]) => !calibration || /^(uint[43],|dynamic)/.test(name));
  const jobs = recipes.map(([name, recipe], index) => {
    const ours = join(folder.path, String(index));
    if (!calibration) writeSdnq(model, recipe, ours);
    else if (!('use_dynamic_quantization' in recipe)) writeSdnq(model, recipe, ours, '--calibrate', calibration);
    else {
      const theirs = `${ours}-theirs`;
      python('time_sdnq.py', model, JSON.stringify(recipe), theirs, String(availableParallelism()));
      // sdnq saves no tokenizer, and a budget counts every file.
      const files = [...globSync(join(theirs, '*.safetensors')), ...globSync(join(model, '*.{json,txt}'))];
      const size = sum(files, (file) => statSync(file).size);
      bitpress('quantize', model, '--to', 'sdnq', '--size', size, '--calibrate', calibration, '-o', ours);
    }
    return { name, recipe, ours };
  });
  const row = table(repo.replace(/.*\//, ''), 'squared error ratio', 'KL of sdnq', 'KL of bitpress', 'size ratio');
  for (const { name, ours, theirs } of python('measure_sdnq.py', model, evaluationText, JSON.stringify(jobs))) {
    const [errors, sizes] = [ours.error / theirs.error, ours.bytes / theirs.bytes];
    row(name, errors.toFixed(3), theirs.kl.toPrecision(3), ours.kl.toPrecision(3), sizes.toFixed(3));
  }
}
