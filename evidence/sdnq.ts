import { mkdirSync, mkdtempDisposableSync } from 'node:fs';
import { join } from 'node:path';
import { SDNQ_RECIPES, writeSdnq } from '../bench/sdnq.ts';
import { table, WORK } from '../bench/work.ts';
import { download, python } from '../test/peers/peers.ts';

/** Squared error and KL divergence at the settings that the benchmark times, with both sides loaded by sdnq. */
export function measureSdnq(repo: string, evaluationText: string): void {
  mkdirSync(WORK, { recursive: true });
  using folder = mkdtempDisposableSync(join(WORK, 'sdnq-'));
  const model = download(repo);
  const jobs = Object.entries(SDNQ_RECIPES).map(([name, recipe], index) => {
    const ours = join(folder.path, String(index));
    writeSdnq(model, recipe, ours);
    return { name, recipe, ours };
  });
  const row = table(repo.replace(/.*\//, ''), 'squared error ratio', 'KL of sdnq', 'KL of bitpress', 'size ratio');
  for (const { name, ours, theirs } of python('measure_sdnq.py', model, evaluationText, JSON.stringify(jobs))) {
    const [errors, sizes] = [ours.error / theirs.error, ours.bytes / theirs.bytes];
    row(name, errors.toFixed(3), theirs.kl.toPrecision(3), ours.kl.toPrecision(3), sizes.toFixed(3));
  }
}
