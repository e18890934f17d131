import { dirname } from 'node:path';
import type { CalibrateResult } from '../../operations/calibrate.ts';
import type { EvalResult, ModelScores } from '../../operations/evaluate.ts';
import { formatSize, sum } from '../../runtime/sizes.ts';
import { columns, percent } from './columns.ts';

export function describeCalibration({ kind, files, chunks, context }: CalibrateResult): string {
  const path = files[0]?.path ?? '';
  const what = kind === 'imatrix' ? `${path}: an importance matrix` : `${dirname(path)}: Hessians`;
  return `Wrote ${what} of ${formatSize(sum(files, ({ bytes }) => bytes))}, from ${chunks} chunks of ${context} tokens.`;
}

export function describeEvaluation({ models, original, chunks, context, tokens }: EvalResult): string {
  const figure = (value = 0) => value.toPrecision(3);
  const row = ({
    source,
    perplexity,
    perplexityError,
    kl,
    klError,
    klMedian,
    kl99,
    top1 = 0,
    top1Error = 0,
  }: ModelScores) => [
    source,
    `${perplexity.toFixed(4)} ± ${figure(perplexityError)}`,
    ...(kl === undefined
      ? Array.from(original ? { length: 4 } : [], () => '')
      : [
          `${figure(kl)} ± ${figure(klError)}`,
          figure(klMedian),
          figure(kl99),
          `${percent(top1)} ± ${percent(top1Error)}`,
        ]),
  ];
  const head = ['model', 'perplexity', ...(original ? ['KL mean', 'median', '99%', 'same top token'] : [])];
  const rows = [head, ...[...(original ? [original] : []), ...models].map(row)];
  return [`${tokens} tokens, from ${chunks} chunks of ${context}:`, ...columns(rows)].join('\n');
}
