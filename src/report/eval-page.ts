import { percent } from '../cli/text/columns.ts';
import type { EvalResult, ModelScores } from '../operations/evaluate.ts';
import { formatSize } from '../runtime/sizes.ts';
import type { Page } from './page.ts';
import type { StoredModel } from './stored-model.ts';

type Model = ModelScores & StoredModel;

export interface Evaluation extends Pick<EvalResult, 'context' | 'tokens'> {
  models: Model[];
  original: Model | undefined;
}

const figure = (value = 0) => value.toPrecision(3);

function distanceCells({ kl, klError, klMedian, kl99, top1 = 0, top1Error = 0 }: Model): string[] {
  if (kl === undefined) return ['', '', '', ''];
  return [
    `${figure(kl)} ± ${figure(klError)}`,
    figure(klMedian),
    figure(kl99),
    `${percent(top1)} ± ${percent(top1Error)}`,
  ];
}

export function evalPage({ models, original, context, tokens }: Evaluation, command: string): Page {
  const all = original ? [original, ...models] : models;
  // Models that share a name go by their addresses.
  const nameOf = (model: Model) =>
    all.some((other) => other !== model && other.name === model.name) ? model.source : model.name;
  const [subject, ...rest] = models.map(nameOf);
  const compared = rest.length > 0 ? `${models.length} models` : subject;
  return {
    title: original ? `${compared} against ${nameOf(original)}` : `Perplexity of ${compared}`,
    command,
    summary: {
      head: ['model', 'size', 'perplexity', ...(original ? ['KL mean', 'median', '99%', 'same top token'] : [])],
      rows: all.map((model) => [
        model === original ? `${nameOf(model)} (original)` : nameOf(model),
        formatSize(model.bytes),
        `${model.perplexity.toFixed(4)} ± ${figure(model.perplexityError)}`,
        ...(original ? distanceCells(model) : []),
      ]),
      note: `Measured on ${tokens} tokens, in chunks of ${context}. ± is one standard error.`,
    },
    chart: {
      title: `Size against ${original ? 'KL divergence' : 'perplexity'}`,
      measure: original ? 'KL divergence (nats)' : 'Perplexity',
      points: models.map((model) => ({
        bytes: model.bytes,
        value: model.kl ?? model.perplexity,
        label: nameOf(model),
      })),
    },
    models: models.map((model) => ({ name: nameOf(model), tensors: model.tensors })),
  };
}
