import { basename } from 'node:path';
import type { Checkpoint } from '../checkpoint/checkpoint.ts';
import { openCheckpoint } from '../checkpoint/open.ts';
import { Job } from '../engine/job.ts';
import { readImatrix } from '../formats/imatrix.ts';
import { LocalFile } from '../io/local-file.ts';
import { CorruptDownload } from '../io/streamed-file.ts';
import { explainSystemError } from '../runtime/errors.ts';
import { type Context, notify } from '../runtime/events.ts';
import { KiB, sum } from '../runtime/sizes.ts';
import { headImportance } from '../targets/gguf/head-importance.ts';
import { matchImatrix } from '../targets/gguf/importance.ts';
import { planGguf } from '../targets/gguf/plan.ts';
import { ggufSourceOf } from '../targets/gguf/source.ts';
import { checkOptions, outputPath, type QuantizeOptions } from './quantize-options.ts';
import { type QuantizeResult, reportOutput } from './quantize-result.ts';

/** How often a shard that fails its hash is fetched in all. */
const DOWNLOAD_TRIES = 3;

/** Parsed JSON takes many times the space of its text, and the process does not hand that back. */
function planningMemory({ folder, tensors, metadata }: Checkpoint, outputs: number): number {
  const sideFiles = [...folder.opened.values()].filter(({ name }) => /\.(json|model|txt)$/i.test(name));
  const header = sum(metadata?.values() ?? [], ({ bytes }) => bytes.length);
  return 14 * sum(sideFiles, ({ size }) => size) + (3 + outputs) * header + tensors.size * outputs * 3 * KiB;
}

async function planAndRun(options: QuantizeOptions, context: Context, notices: Set<string>): Promise<QuantizeResult> {
  const { presets, maxShardSize, threads, memory } = checkOptions(options);
  const imatrix = options.imatrix
    ? await readImatrix(new LocalFile(options.imatrix, basename(options.imatrix)))
    : undefined;
  await using resources = new AsyncDisposableStack();
  const checkpoint = await openCheckpoint(options.source, context, resources);
  const source = await ggufSourceOf(checkpoint, options.preTokenizer, context);
  const importances = imatrix && (await matchImatrix(imatrix, source, context));
  const estimates = await headImportance(checkpoint, source);
  const { allowRequantize = false, strict = false, force = false } = options;
  const plans = presets.map((preset) => {
    const path = outputPath(options.output, checkpoint.name, preset.name, presets.length);
    return planGguf(source, preset, { path, importances, estimates, maxShardSize, allowRequantize, strict }, context);
  });
  const inputs = [...checkpoint.folder.opened.values(), ...(imatrix ? [imatrix.file] : [])];
  const job = new Job(plans, inputs, {
    threads,
    memory,
    force,
    planningBytes: planningMemory(checkpoint, plans.length),
  });

  const report = (errors?: number[][]): QuantizeResult => ({
    model: checkpoint.name,
    written: errors !== undefined,
    threads: job.threads,
    outputs: plans.map((plan, index) => reportOutput(plan, errors?.[index])),
    notices: [...notices],
  });
  options.onEvent?.({ type: 'plan', plan: report() });
  context.signal.throwIfAborted();
  return options.dryRun ? report() : report(await job.run(context));
}

/**
 * Turns a checkpoint into one GGUF model for each target. Every tile is checked against the source, and an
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
