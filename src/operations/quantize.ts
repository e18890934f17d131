import { Job } from '../engine/job.ts';
import type { OutputPlan } from '../engine/plan.ts';
import { CorruptDownload } from '../io/streamed-file.ts';
import { explainSystemError, usageError } from '../runtime/errors.ts';
import { type Context, notify } from '../runtime/events.ts';
import { KiB, sum } from '../runtime/sizes.ts';
import { openSource, type Source } from '../sources/source.ts';
import { targetsNamed } from '../targets/index.ts';
import type { Planning } from '../targets/target.ts';
import { checkOptions, outputPath, type QuantizeOptions } from './quantize-options.ts';
import { type QuantizeResult, reportOutput } from './quantize-result.ts';

/** How often a shard that fails its hash is fetched in all. */
const DOWNLOAD_TRIES = 3;

/** Parsed JSON takes many times the space of its text, and the process does not hand that back. */
function planningMemory(source: Source, plans: OutputPlan[]): number {
  const sideFiles = source.inputs().filter(({ name }) => /\.(json|model|txt)$/i.test(name));
  const parsesTokenizer = plans.some(({ isFolder }) => isFolder === !!source.gguf);
  const headers = sum(
    plans.flatMap(({ files }) => files),
    ({ header }) => header.length,
  );
  const parsed = source.gguf ? headers : sum(sideFiles, ({ size }) => size);
  return (parsesTokenizer ? 14 : 3) * parsed + 2 * headers + sum(plans, ({ tensors }) => tensors.length * 4 * KiB);
}

async function planAndRun(options: QuantizeOptions, context: Context, notices: Set<string>): Promise<QuantizeResult> {
  const { maxShardSize, threads, memory } = checkOptions(options);
  const targets = await targetsNamed(options.to, options, context);
  if (/\.gguf$/i.test(options.output ?? '') && (targets.length > 1 || !targets[0]?.isFile)) {
    throw usageError(`Here -o names a folder, and ${options.output} looks like a GGUF file.`);
  }
  await using resources = new AsyncDisposableStack();
  const source = await openSource(options.source, options.lora, context, resources);

  const pathFor = (name: string) => outputPath(options.output, name, targets.length);
  const made = new Map<unknown, Promise<unknown>>();
  const planJob = async (measure: Planning['measure']) => {
    const shared = <T>(make: (planning: Planning) => Promise<T>) =>
      made.getOrInsertComputed(make, () => make(planning)) as Promise<T>;
    const planning: Planning = { source, context, pathFor, maxShardSize, measure, shared };
    const plans: OutputPlan[] = [];
    for (const target of targets) plans.push(...(await target.plan(planning)));
    return new Job(plans, source.inputs(), {
      threads,
      memory,
      force: options.force ?? false,
      planningBytes: planningMemory(source, plans),
    });
  };
  // A first plan takes each trial's first candidate, so that every refusal comes before the measuring.
  let needsMeasuring = false;
  let job = await planJob(async (trials) => {
    needsMeasuring = true;
    return trials.map(() => 0);
  });
  if (needsMeasuring) {
    const draft = job;
    if (!options.dryRun) draft.refuseFinishedOutputs();
    job = await planJob((trials) => draft.measure(trials, context));
  }

  const report = (errors?: number[][]): QuantizeResult => ({
    model: source.name,
    written: errors !== undefined,
    threads: job.threads,
    outputs: job.outputs.map((plan, index) => reportOutput(plan, errors?.[index])),
    notices: [...notices],
  });
  options.onEvent?.({ type: 'plan', plan: report() });
  context.signal.throwIfAborted();
  return options.dryRun ? report() : report(await job.run(context));
}

/**
 * Turns a checkpoint into one model for each target. Every tile is checked against the source, and an
 * output gets its name only when it is whole. After a failure or an abort, the same call resumes.
 */
export async function quantize(options: QuantizeOptions): Promise<QuantizeResult> {
  const notices = new Set<string>();
  const context: Context = {
    signal: options.signal ?? new AbortController().signal,
    emit(event) {
      if (event.type === 'notice' && notices.has(event.message)) return;
      if (event.type === 'notice') notices.add(event.message);
      options.onEvent?.(event);
    },
  };
  const corruptions = new Map<string, number>();
  for (;;) {
    try {
      context.signal.throwIfAborted();
      return await planAndRun(options, context, notices);
    } catch (error) {
      context.signal.throwIfAborted();
      if (!(error instanceof CorruptDownload)) throw explainSystemError(error);
      const tries = (corruptions.get(error.location) ?? 0) + 1;
      if (tries === DOWNLOAD_TRIES) throw error;
      corruptions.set(error.location, tries);
      // The shard's header may be what was wrong, so planning starts again too.
      notify(context, `${error.message} Fetching it again.`);
    }
  }
}
