// What the verbs call. Each function refuses a bad path at once, and returns the function that writes the page later.
import { readingThreads } from '../checks/examine.ts';
import type { OutputPlan } from '../engine/plan.ts';
import type { InputFile } from '../io/input-file.ts';
import type { EvalOptions, EvalResult, ModelScores } from '../operations/evaluate.ts';
import { checkLimits, type Operation } from '../operations/operation.ts';
import type { QuantizeOptions } from '../operations/quantize-options.ts';
import type { QuantizeResult } from '../operations/quantize-result.ts';
import { type Context, notify } from '../runtime/events.ts';
import { commandLine } from './command.ts';
import { evalPage } from './eval-page.ts';
import { checkReportPath, type ReportOptions, writeWhole } from './file.ts';
import type { Page } from './page.ts';
import { quantizePage } from './quantize-page.ts';
import { type Comparison, readStoredModel } from './stored-model.ts';

async function publish(path: string, page: Page, context: Context): Promise<void> {
  // Loaded last, so that echarts takes none of the job's memory.
  const { renderPage } = await import('./page.ts');
  context.signal.throwIfAborted();
  writeWhole(path, renderPage(page));
  notify(context, `Wrote the report ${path}.`);
}

export function prepareQuantizeReport(
  options: QuantizeOptions & ReportOptions,
  inputs: readonly InputFile[],
  outputs: readonly Pick<OutputPlan, 'files'>[],
  context: Context,
): (result: QuantizeResult) => Promise<void> {
  const path = checkReportPath(options, inputs, outputs);
  return (result) => publish(path, quantizePage(result, commandLine('quantize', options)), context);
}

export function prepareEvalReport(
  options: EvalOptions,
  inputs: readonly InputFile[],
  operation: Operation,
): (result: Omit<EvalResult, 'notices'>) => Promise<void> {
  const path = checkReportPath(options, inputs);
  const { against } = options;
  const comparison = against === undefined ? undefined : { against, threads: readingThreads(checkLimits(options)) };
  const withFiles = async (scores: ModelScores, comparison?: Comparison) => ({
    ...scores,
    ...(await readStoredModel(scores.source, comparison, operation)),
  });
  return async (result) => {
    const models = [];
    for (const scores of result.models) models.push(await withFiles(scores, comparison));
    const original = result.original && (await withFiles(result.original));
    await publish(path, evalPage({ ...result, models, original }, commandLine('eval', options)), operation);
  };
}
