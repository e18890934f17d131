import { Job } from '../engine/job.ts';
import type { OutputPlan } from '../engine/plan.ts';
import { usageError } from '../runtime/errors.ts';
import { KiB, sum } from '../runtime/sizes.ts';
import { openSource, type Source } from '../sources/source.ts';
import type { GgufSource } from '../targets/gguf/source.ts';
import { targetsNamed } from '../targets/index.ts';
import type { Planning } from '../targets/target.ts';
import type { Operation } from './operation.ts';
import { checkLimits, operate } from './operation.ts';
import type { OwnCalibration } from './quantize-calibration.ts';
import { outputPath, type QuantizeOptions } from './quantize-options.ts';
import { type QuantizeResult, reportOutput } from './quantize-result.ts';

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

async function planAndRun(options: QuantizeOptions, context: Operation): Promise<QuantizeResult> {
  const { maxShardSize, threads, memory } = checkLimits(options);
  const targets = await targetsNamed(options.to, options, context);
  if (/\.gguf$/i.test(options.output ?? '') && (targets.length > 1 || !targets[0]?.isFile)) {
    throw usageError(`Here -o names a folder, and ${options.output} looks like a GGUF file.`);
  }
  if (options.public && options.push === undefined) throw usageError('--public applies to --push only.');
  const folders = targets.filter(({ isFile }) => !isFile).length;
  if (options.push !== undefined && folders > 1)
    throw usageError('A repo holds one model folder. Push each sdnq: or hf: target to a repo of its own.');
  const publisher =
    options.push === undefined
      ? undefined
      : (await import('../publish/publisher.ts')).openPublisher(options.push, context);
  const startRunner =
    options.queue === undefined || options.dryRun
      ? undefined
      : await (await import('../queue/coordinator.ts')).openQueue(options.queue, context, context.resources);
  const source = await openSource(options.source, options.lora, context, context.resources);

  const pathFor = (name: string) => outputPath(options.output, name, targets.length);
  const made = new Map<unknown, Promise<unknown>>();
  let calibration: OwnCalibration | undefined;
  const calibrate: Planning['calibrate'] = async (model, output) => {
    calibration ??= await (await import('./quantize-calibration.ts')).ownCalibration(
      source,
      model,
      output,
      options,
      context,
    );
    return calibration.importances;
  };
  const calibrates =
    options.calibrate ||
    options.foldScales ||
    (options.size ?? options.bpw) !== undefined ||
    targets.some(({ needsCalibration }) => needsCalibration);
  const calibrated = calibrates
    ? new (await import('./quantize-feedback.ts')).CalibratedJob(source, options, context)
    : undefined;
  const calibrator = calibrated && ((model?: GgufSource) => calibrated.calibratorOf(model));
  const inputs = () => [...new Set([...source.inputs(), ...(calibrated?.inputs() ?? [])])];
  const planJob = async (measure: Planning['measure']) => {
    const shared = <T>(make: (planning: Planning) => Promise<T>) =>
      made.getOrInsertComputed(make, () => make(planning)) as Promise<T>;
    const planning: Planning = { source, context, pathFor, maxShardSize, measure, calibrate, calibrator, shared };
    const plans: OutputPlan[] = [];
    for (const target of targets) plans.push(...(await target.plan(planning)));
    return new Job(plans, inputs(), {
      threads,
      memory,
      force: options.force ?? false,
      planningBytes: planningMemory(source, plans),
      stageMemory: calibrated?.leastMemory(),
      startRunner,
    });
  };
  // A first plan takes each trial's first candidate, and neutral importances, so that every refusal comes first.
  let needsMeasuring = false;
  let job = await planJob(async (trials) => {
    needsMeasuring = true;
    return trials.map(() => 0);
  });
  if (!calibration && !calibrated && (options.chunks ?? options.context ?? options.device) !== undefined)
    throw usageError(
      '--chunks, --context and --device apply only where bitpress calibrates: with --calibrate, or to Q2_K_S and the IQ1, IQ2 and IQ3 presets without --imatrix.',
    );
  if (!calibrated && options.damping !== undefined) throw usageError('--damping applies to --calibrate only.');
  if (options.calibrate && !calibrated?.wantsSurvey && !job.outputs.some(({ stages }) => stages))
    throw usageError('--calibrate has nothing to round: no target quantizes a matrix that the text runs through.');
  const writeReport =
    options.report === undefined
      ? undefined
      : (await import('../report/prepare.ts')).prepareQuantizeReport(options, inputs(), job.outputs, context);
  if (needsMeasuring || calibrated?.wantsSurvey || (calibration && !options.dryRun)) {
    const draft = job;
    if (calibrated) calibrated.maySurvey = true;
    if (!options.dryRun) {
      draft.refuseFinishedOutputs();
      await calibration?.run();
    }
    job = await planJob((trials) => draft.measure(trials, context));
  }

  const report = (errors?: number[][]): QuantizeResult => ({
    model: source.name,
    written: errors !== undefined,
    threads: job.threads,
    outputs: job.outputs.map((plan, index) =>
      reportOutput(plan, errors?.[index], calibrated?.staged.get(plan)?.results),
    ),
    notices: context.notices(),
  });
  options.onEvent?.({ type: 'plan', plan: report() });
  context.signal.throwIfAborted();
  if (options.dryRun) return report();
  let pushed: QuantizeResult['pushed'];
  const errors = await job.run(context, async (measured) => {
    await writeReport?.(report(measured));
    if (publisher)
      pushed = await (await import('./quantize-push.ts')).pushOutputs(report(measured), options, publisher, context);
  });
  calibration?.discard();
  calibrated?.discard();
  return { ...report(errors), ...(pushed && { pushed }) };
}

/**
 * Turns a checkpoint into one model for each target. Every tile is checked against the source, and an
 * output gets its name only when it is whole. After a failure or an abort, the same call resumes.
 */
export function quantize(options: QuantizeOptions): Promise<QuantizeResult> {
  return operate(options, (operation) => planAndRun(options, operation));
}
