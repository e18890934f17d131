import { resolve } from 'node:path';
import type { RunnableModel } from '../calibration/calibration.ts';
import { scoredInChunk, scoringMemory, tallyRuns } from '../calibration/evaluation.ts';
import { activationBytes, type LayerRun, layersDone, runLayers } from '../calibration/layer-run.ts';
import { deviceNeeds, forwardThreads, openDevice } from '../calibration/open-device.ts';
import { type Scores, scoresOf, type Tally } from '../calibration/scores.ts';
import { checkForward, type ForwardOptions } from '../calibration/settings.ts';
import { openText, readChunks } from '../calibration/text/chunks.ts';
import { runFingerprint, Workspace } from '../calibration/workspace.ts';
import { draftFolder } from '../engine/draft.ts';
import { requireFreeSpace } from '../engine/guards.ts';
import { decodeValue } from '../formats/gguf/values.ts';
import { readNetwork } from '../models/forward/read-network.ts';
import type { ReportOptions } from '../report/file.ts';
import { modelError, usageError } from '../runtime/errors.ts';
import { notify } from '../runtime/events.ts';
import { progressMeter } from '../runtime/progress.ts';
import { sum } from '../runtime/sizes.ts';
import { checkLimits, type LimitOptions, operate, type Watched } from './operation.ts';
import { type NamingOptions, openRunnable } from './running.ts';

export interface EvalOptions extends ForwardOptions, NamingOptions, LimitOptions, ReportOptions, Watched {
  /** One model or several, each a folder, a file or a Hub id. */
  source: string | readonly string[];
  /** A .txt, .jsonl or .parquet file, or `datasets/owner/name:file` on the Hub. */
  text: string;
  /** The original, to measure KL divergence and top-1 agreement against. */
  against?: string | undefined;
}

export type ModelScores = Scores & { source: string };

/** The scores at the top are those of the first model. */
export interface EvalResult extends Scores {
  models: ModelScores[];
  original?: ModelScores;
  chunks: number;
  context: number;
  /** How many positions were scored. */
  tokens: number;
  device: string;
  notices: string[];
}

function requireSameTokens(model: RunnableModel, original: RunnableModel, tokens: Uint32Array): void {
  const [own, theirs] = [model, original].map(({ metadata }) => {
    const table = metadata.get('tokenizer.ggml.tokens');
    return (table ? decodeValue(table) : []) as string[];
  }) as [string[], string[]];
  const stray = tokens.find((token) => own[token] !== theirs[token]);
  if (stray !== undefined)
    throw modelError(
      `${model.name} and ${original.name} have different tokenizers (token ${stray} differs), so they cannot be compared. Leave out --against.`,
    );
}

/** Perplexity by llama-perplexity's protocol, and each model's distance from an original. The same call resumes. */
export function evaluate(options: EvalOptions): Promise<EvalResult> {
  return operate(options, async (operation) => {
    const settings = { ...checkLimits(options), ...checkForward(options) };
    const { against } = options;
    const sources = [options.source ?? []].flat();
    if (sources.length === 0 || !options.text) throw usageError('Give at least one model, and a text with --text.');
    if (options.force && options.report === undefined) throw usageError('Here --force applies to --report only.');
    const text = await openText(options.text, operation, operation.resources);
    const addresses = against === undefined ? sources : [against, ...sources];
    const plans: Omit<LayerRun, 'workspace'>[] = [];
    let original: { model: RunnableModel; tokens: Uint32Array } | undefined;
    for (const [index, address] of addresses.entries()) {
      const model = await openRunnable(address, options, operation);
      const network = await readNetwork(model.name, model, settings.context, model.inputs);
      const tokens = original?.tokens ?? (await readChunks(text, model, settings, operation));
      if (original) requireSameTokens(model, original.model, tokens);
      else if (against !== undefined) original = { model, tokens };
      plans.push({ network, tokens, inputs: model.inputs, id: `model${index}` });
    }
    const networks = plans.map(({ network }) => network);
    const { tokens } = plans[0] as LayerRun;
    const needs = deviceNeeds(networks, tokens, { perChunk: scoringMemory(networks, settings.context) });
    forwardThreads(needs, settings);

    const inputs = plans.flatMap((plan) => plan.inputs);
    const writeReport =
      options.report === undefined
        ? undefined
        : (await import('../report/prepare.ts')).prepareEvalReport(options, inputs, operation);
    const tokenized = plans.map((plan) => runFingerprint([], plan.tokens, []));
    const fingerprint = runFingerprint(inputs, tokens, [addresses, settings.context, tokenized]);
    const folder = draftFolder({ path: resolve(`eval ${runFingerprint([], tokens, addresses)}`), isFolder: false });
    using workspace = new Workspace(folder, 'this evaluation', fingerprint, operation);
    requireFreeSpace([
      { folder, bytes: Math.max(...plans.map(activationBytes)) + sum(plans.slice(1), activationBytes) / 3 },
    ]);
    const runs = plans.map((plan) => ({ ...plan, workspace }));
    await using resources = new AsyncDisposableStack();
    const bench = await openDevice(needs, settings, operation, resources);

    // The head counts as one more layer.
    const shareOf = ({ network }: LayerRun) => 1 / (network.blocks.length + 1);
    const earlier = sum(runs, (run) => run.tokens.length * layersDone(run) * shareOf(run));
    if (earlier > 0) notify(operation, 'Resuming: some layers were already run.');
    const advance = progressMeter(
      { phase: 'evaluating', unit: 'tokens' },
      sum(runs, (run) => run.tokens.length),
      earlier,
      operation,
    );
    for (const run of runs) await runLayers(bench, run, (count, layer) => advance(count * shareOf(run), layer));
    const tallies: Tally[] = [];
    for (const group of original ? [runs] : runs.map((run) => [run]))
      tallies.push(...(await tallyRuns(bench, group, (count) => advance(count * sum(group, shareOf), 'output'))));

    const base = original && tallies.shift();
    const scores = tallies.map((tally) => scoresOf(tally, base));
    const result = {
      ...(scores[0] as Scores),
      models: scores.map((own, index) => ({ source: sources[index] as string, ...own })),
      ...(base && { original: { source: against as string, ...scoresOf(base) } }),
      chunks: needs.chunks,
      context: settings.context,
      tokens: needs.chunks * scoredInChunk(settings.context),
      device: bench.device.backend.name,
    };
    // The report's threads get the device's memory, and a report that fails leaves the layers to resume from.
    await resources.disposeAsync();
    await writeReport?.(result);
    workspace.discard();
    return result;
  });
}
