// KL divergence of calibrated GGUF files, beside llama-quantize's with an importance matrix of the same tokens.
import { mkdtempDisposableSync, writeFileSync } from 'node:fs';
import { basename, join } from 'node:path';
import { bitpress, table, WORK } from '../bench/work.ts';
import { sizeAgainstKl } from '../src/report/chart.ts';
import { Judge, type Verdict } from './judge.ts';

export interface CalibratedSettings {
  model: string;
  presets: string[];
  /** Each is some of these words with `+` between: `saved` or `ordered`, and perhaps `sized` and `folded`. */
  ways: string[];
  /** Undefined for the built-in text. */
  calibration: string | undefined;
  evaluations: string[];
  judgedChunks: number;
}

export async function measureCalibrated({
  model,
  presets,
  ways,
  calibration,
  evaluations,
  judgedChunks,
}: CalibratedSettings): Promise<void> {
  const judge = new Judge(model, judgedChunks);
  const imatrix = await judge.imatrix(calibration);
  const row = table(judge.name, 'way', 'bytes', ...evaluations.map((text) => `KL on ${basename(text)}`), 'predicted');
  const peers = presets.map((preset) => judge.peer(preset, imatrix, evaluations));
  for (const [at, { bytes, kl }] of peers.entries())
    row(presets[at] as string, 'llama-quantize', bytes, ...kl.map((value) => value.toPrecision(3)), '');
  const pointOf = ({ bytes, kl: [value = 0] }: Verdict) => ({ bytes, value });
  const series = [{ name: 'llama-quantize', points: peers.map(pointOf) }];
  for (const way of ways) {
    series.push({ name: `bitpress, ${way}`, points: [] });
    using folder = mkdtempDisposableSync(join(WORK, 'calibrated-'));
    const source = way.includes('saved') ? judge.hessians(calibration) : calibration;
    const flags = [
      ...(way.includes('sized')
        ? ['--to', 'gguf', '--size', String(peers.map(({ bytes }) => bytes))]
        : ['--to', String(presets)]),
      ...(way.includes('folded') ? ['--fold-scales'] : []),
      ...['-o', `${folder.path}/`, '--json', '--calibrate', ...(source ? [source] : [])],
    ];
    const { outputs } = JSON.parse(bitpress('quantize', judge.source, ...flags).stdout);
    for (const [at, { path, predictedKl }] of outputs.entries()) {
      const [{ bytes, kl }, peer] = [judge.judge(path, evaluations), peers[at] as Verdict];
      series.at(-1)?.points.push(pointOf({ bytes, kl }));
      const cells = kl.map(
        (value, text) => `${value.toPrecision(3)} (${(value / (peer.kl[text] as number)).toFixed(2)}x)`,
      );
      row(presets[at] as string, way, bytes, ...cells, predictedKl?.toPrecision(3) ?? '');
    }
  }
  writeFileSync(join(WORK, judge.name, 'chart.svg'), sizeAgainstKl(series));
}
