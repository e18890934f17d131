import { existsSync } from 'node:fs';
import { dirname } from 'node:path';
import { sizeOf } from '../checkpoint/view.ts';
import type { InputFile } from '../io/input-file.ts';
import { LocalFile } from '../io/local-file.ts';
import { BitpressError } from '../runtime/errors.ts';
import { type Context, notify } from '../runtime/events.ts';
import { type Limits, memoryFor, type Needs, THREAD_BYTES, threadsWithin } from '../runtime/memory.ts';
import { sum } from '../runtime/sizes.ts';
import { Draft, draftFolder } from './draft.ts';
import { Filler, type PendingTile, pendingTiles, weightsIn } from './fill.ts';
import { fingerprintOf } from './fingerprint.ts';
import { refuseExisting, refuseHarmfulOutputs, requireFreeSpace } from './guards.ts';
import { runPass } from './pass.ts';
import type { OutputPlan } from './plan.ts';
import type { NamedTrial } from './run-trial.ts';
import { bytesIn, spansOf } from './spans.ts';
import { Staging } from './staging.ts';
import { streamedInputs, streamMemory } from './streams.ts';
import { type StartRunner, startRunner } from './tile-runner.ts';
import { tileMemory, tilesOf, type Work, workInSourceOrder } from './tiles.ts';

export interface JobSettings extends Limits {
  force: boolean;
  /** What planning left in memory, beyond the plans themselves. */
  planningBytes: number;
  /** The least that the plans' stages hold, on threads of their own. */
  stageMemory?: Needs | undefined;
  /** What runs the tiles. Default: this machine's threads. */
  startRunner?: StartRunner | undefined;
}

/** A tile with feedback takes at least this many times as long as a plain one. */
const STAGED_COST = 4;

/** Plans that have passed every check that needs no writing. */
export class Job {
  readonly threads: number;
  readonly outputs: readonly OutputPlan[];
  readonly #inputs: ReadonlyMap<string, InputFile>;
  readonly #works: readonly Work[];
  readonly #force: boolean;
  readonly #heldBytes: number;
  readonly #startRunner: StartRunner;

  constructor(outputs: readonly OutputPlan[], inputs: readonly InputFile[], settings: JobSettings) {
    refuseHarmfulOutputs(outputs, inputs);
    this.outputs = outputs;
    this.#inputs = new Map(inputs.map((file) => [file.location, file]));
    this.#works = workInSourceOrder(outputs);
    this.#force = settings.force;
    this.#startRunner = settings.startRunner ?? startRunner;
    const streaming = streamMemory(this.#works, this.#inputs);
    const needs = {
      sharedBytes: settings.planningBytes + streaming.shared,
      tileBytes: tileMemory(this.#works) + streaming.perTile,
    };
    const stages = settings.stageMemory ?? { sharedBytes: 0, tileBytes: 0 };
    this.threads = threadsWithin(settings, {
      sharedBytes: needs.sharedBytes + stages.sharedBytes,
      tileBytes: needs.tileBytes + stages.tileBytes + (settings.stageMemory ? THREAD_BYTES : 0),
    });
    this.#heldBytes = memoryFor(this.threads, needs) - memoryFor(0, { sharedBytes: 0, tileBytes: 0 });
  }

  /** For use before slow measuring. An output that has been begun is judged when it is resumed. */
  refuseFinishedOutputs(): void {
    for (const plan of this.outputs) {
      if (!this.#force && !existsSync(draftFolder(plan))) for (const { path } of plan.files) refuseExisting(path);
    }
  }

  measure(trials: readonly NamedTrial[], context: Context): Promise<number[]> {
    const steps = trials.map((task) => ({ task, name: task.name, size: sizeOf(task.view) }));
    return runPass(
      steps,
      { inputs: [...this.#inputs.values()], threads: this.threads, phase: 'measuring', unit: 'weights' },
      context,
    );
  }

  /**
   * Writes the outputs, or what is left of them. Returns each output's relative RMS error for each tensor.
   * If `afterwards` fails, the next run finds the outputs finished and tries it again.
   */
  async run(context: Context, afterwards?: (errors: number[][]) => Promise<void>): Promise<number[][]> {
    using held = new DisposableStack();
    const drafts = this.outputs.map((plan) => held.use(new Draft(plan, this.#force)));
    const workOf = this.outputs.map((): Work[] => []);
    for (const work of this.#works)
      for (const { output, index } of work.sinks) (workOf[output] as Work[])[index] = work;
    const tilesAt = (output: number, tensor: number) => tilesOf(workOf[output]?.[tensor] as Work);
    const fingerprints = this.outputs.map((plan) => fingerprintOf(plan, this.#inputs));
    for (const [output, draft] of drafts.entries()) {
      await draft.recover(fingerprints[output] as string, (tensor) => tilesAt(output, tensor), context);
    }
    const pending = pendingTiles(this.#works, drafts);
    this.#prepare(drafts, pending, context);

    try {
      const weights = sum(
        pending,
        (tile) => weightsIn(tile) * (tile.work.stagedRows ? STAGED_COST : tile.sinks.length),
      );
      await using runner = await this.#startRunner(weights, this.threads, this.#inputs.values());
      await new Filler(drafts, streamedInputs(this.#works, this.#inputs), runner, context).fill(
        this.#works.filter(({ stagedRows }) => !stagedRows),
        pending.filter(({ work }) => !work.stagedRows),
      );
      for (const [output, draft] of drafts.entries()) {
        const settings = { draft, works: workOf[output] as Work[], fingerprint: fingerprints[output] as string };
        await draft.plan.stages?.(new Staging({ ...settings, runner, heldBytes: this.#heldBytes, context }));
      }
      this.#requireUnchangedInputs();
    } catch (error) {
      // A fault in the model would only be met again, so there is nothing to resume.
      if (error instanceof BitpressError && error.kind === 'model') for (const draft of drafts) draft.discard();
      throw error;
    }

    context.signal.throwIfAborted();
    for (const draft of drafts) await draft.publish();
    const errors = drafts.map((draft, output) =>
      draft.plan.tensors.map((_, tensor) => {
        const records = [...tilesAt(output, tensor)].map(({ firstRow }) => draft.recordOf(tensor, firstRow));
        const energy = sum(records, (record) => record?.energy ?? 0);
        return energy && Math.sqrt(sum(records, (record) => record?.error ?? 0) / energy);
      }),
    );
    await afterwards?.(errors);
    // The journals go last, so that a kill between two renames still resumes.
    for (const draft of drafts) draft.discard();
    return errors;
  }

  #prepare(drafts: readonly Draft[], pending: readonly PendingTile[], context: Context): void {
    const folders = this.outputs.map((plan) => dirname(draftFolder(plan)));
    const unwritten = pending.flatMap((tile) =>
      tile.sinks.map(({ output, tensor }) => ({
        folder: folders[output] ?? '',
        bytes: bytesIn(spansOf(tensor, tile)),
      })),
    );
    const headers = this.outputs.map(({ files }, output) => ({
      folder: folders[output] ?? '',
      bytes: sum(files, ({ header }) => header.length),
    }));
    requireFreeSpace([...unwritten, ...headers]);
    const total = sum(this.#works, ({ view, sinks }) => view.rows * view.columns * sinks.length);
    const share = 1 - sum(pending, (tile) => weightsIn(tile) * tile.sinks.length) / total;
    if (share > 0) notify(context, `Resuming: ${Math.floor(100 * share)}% was already written.`);
    for (const draft of drafts) draft.createParts();
  }

  #requireUnchangedInputs(): void {
    for (const file of this.#inputs.values()) {
      if (file instanceof LocalFile && file.hasChanged()) {
        throw new BitpressError('system', `${file.location} changed while it was being read. Run the command again.`);
      }
    }
  }
}
