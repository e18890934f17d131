// What `quantize` does for a calibrated job: error feedback, and the survey that a budget or folded scales need.
import { mkdtempDisposableSync, readFileSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { basename, join } from 'node:path';
import { deserialize, serialize } from 'node:v8';
import {
  type Feedback,
  inNetwork,
  planFeedback,
  withFeedback,
  withFoldedModel,
} from '../calibration/feedback/feedback.ts';
import type { Staged } from '../calibration/feedback/stages.ts';
import { forwardThreads, leastMemory, openDevice } from '../calibration/open-device.ts';
import { CALIBRATION_CHUNKS, checkForward } from '../calibration/settings.ts';
import { type Sensitivities, surveyModel, surveyNeeds } from '../calibration/survey.ts';
import { openText, readChunks } from '../calibration/text/chunks.ts';
import { runFingerprint, Workspace } from '../calibration/workspace.ts';
import { sizeOf } from '../checkpoint/view.ts';
import { draftFolder } from '../engine/draft.ts';
import { requireFreeSpace } from '../engine/guards.ts';
import { runPass } from '../engine/pass.ts';
import type { OutputPlan } from '../engine/plan.ts';
import { isStreamed } from '../io/streamed-file.ts';
import { readNetwork } from '../models/forward/read-network.ts';
import { usageError } from '../runtime/errors.ts';
import { range } from '../runtime/sizes.ts';
import type { Source } from '../sources/source.ts';
import type { Survey } from '../targets/budget/survey.ts';
import { type GgufSource, ggufSourceOf } from '../targets/gguf/source.ts';
import { checkLimits, type Operation } from './operation.ts';
import type { QuantizeOptions } from './quantize-options.ts';

const SURVEY_CHUNKS = 8;

/** One model's calibration, which all the targets that are made from it share. */
export class Calibrator {
  readonly feedback: Feedback;
  readonly #job: CalibratedJob;
  #survey: Survey | undefined;

  constructor(feedback: Feedback, job: CalibratedJob) {
    [this.feedback, this.#job] = [feedback, job];
  }

  tensorsOf = (weights: Parameters<typeof inNetwork>[1]) => inNetwork(this.feedback, weights);

  /** `folded` is the model that the plan was made from, if its scales were folded. */
  async steer(plan: OutputPlan, folded?: GgufSource): Promise<OutputPlan> {
    const staged = withFeedback(
      folded ? await withFoldedModel(this.feedback, folded) : this.feedback,
      plan,
      this.#job.operation,
    );
    this.#job.staged.set(staged.plan, staged);
    return staged.plan;
  }

  /** Some chunks from all over the text. Saved Hessians come with none, so there they are the built-in text's. */
  async #surveyTokens(): Promise<Uint32Array> {
    const [{ model, tokens, settings }, { operation }] = [this.feedback, this.#job];
    const { context } = settings;
    const all =
      tokens ??
      (await readChunks(await openText(undefined, operation, operation.resources), model, settings, operation));
    const count = Math.min(SURVEY_CHUNKS, all.length / context);
    const starts = range(count).map((at) => context * Math.floor((at * all.length) / context / count));
    return Uint32Array.from(starts.flatMap((start) => [...all.subarray(start, start + context)]));
  }

  /** Undefined while the job is only checked. It is kept beside `output` until that is whole, for a job that resumes. */
  async survey(output: string): Promise<Survey | undefined> {
    if (this.#survey) return this.#survey;
    const [{ model, settings }, { operation, options, workspaces }] = [this.feedback, this.#job];
    const [tokens, network] = [
      await this.#surveyTokens(),
      await readNetwork(model.name, model, settings.context, model.inputs),
    ];
    const needs = surveyNeeds(network, tokens);
    const threads = forwardThreads(needs, settings);
    this.#job.wantsSurvey = true;
    if (!this.#job.maySurvey) return undefined;

    const folder = options.dryRun
      ? operation.resources.use(mkdtempDisposableSync(join(tmpdir(), 'bitpress-'))).path
      : draftFolder({ path: `${output} survey`, isFolder: false });
    const fingerprint = runFingerprint(model.inputs, tokens, [settings.context, model.tensors]);
    const workspace = operation.resources.use(new Workspace(folder, basename(output), fingerprint, operation));
    workspaces.push(workspace);
    const path = workspace.path('survey');
    if (!workspace.has('survey')) {
      requireFreeSpace([
        { folder, bytes: 4 * tokens.length * network.width * (network.blocks.length + 1) - workspace.bytes() },
      ]);
      await using resources = new AsyncDisposableStack();
      const run = { network, tokens, workspace, inputs: model.inputs, id: 'activations' };
      const found = await surveyModel(await openDevice(needs, settings, operation, resources), run, model, operation);
      workspace.clear();
      writeFileSync(path, serialize(found));
      await workspace.mark('survey', [path]);
    }
    const pass = {
      inputs: model.inputs.map((file) => (isStreamed(file) ? file.inRanges() : file)),
      threads,
      phase: 'measuring',
      unit: 'weights',
    } as const;
    this.#survey = {
      sensitivities: deserialize(readFileSync(path)) as Sensitivities,
      sample: (tasks) =>
        runPass(
          tasks.map((task) => ({ task, name: task.name, size: sizeOf(task.view) * task.encodings.length })),
          pass,
          operation,
        ),
    };
    return this.#survey;
  }
}

export class CalibratedJob {
  readonly options: QuantizeOptions;
  readonly operation: Operation;
  readonly staged = new Map<OutputPlan, Staged>();
  readonly workspaces: Workspace[] = [];
  wantsSurvey = false;
  maySurvey = false;
  readonly #source: Source;
  readonly #calibrators = new Map<GgufSource | undefined, Calibrator>();

  constructor(source: Source, options: QuantizeOptions, operation: Operation) {
    const { damping, imatrix } = options;
    if (damping !== undefined && !(damping >= 0 && damping <= 1000))
      throw usageError('--damping must be a number from 0 to 1000.');
    if (imatrix)
      throw usageError(
        '--imatrix does not go with --calibrate, --size or --bpw, which find their own importances. Give --calibrate its text.',
      );
    [this.#source, this.options, this.operation] = [source, options, operation];
  }

  /** `stated` is the model in GGUF's terms, if the target has it. */
  async calibratorOf(stated?: GgufSource): Promise<Calibrator> {
    const [source, { options, operation }] = [this.#source, this];
    if (!this.#calibrators.has(stated)) {
      const model = stated ?? (await ggufSourceOf(source, { mmproj: false }, operation));
      const settings = {
        ...checkLimits(options),
        ...checkForward(options, CALIBRATION_CHUNKS),
        damping: options.damping,
      };
      const address = typeof options.calibrate === 'string' ? options.calibrate : undefined;
      this.#calibrators.set(
        stated,
        new Calibrator(
          await planFeedback({ ...model, name: source.name, inputs: source.inputs() }, address, settings, operation),
          this,
        ),
      );
    }
    return this.#calibrators.get(stated) as Calibrator;
  }

  /** The files of the text or the Hessians, with the model's. */
  inputs() {
    return this.#calibrators.values().flatMap(({ feedback }) => feedback.inputs);
  }

  leastMemory() {
    const [first] = this.#calibrators.values();
    return first && leastMemory(first.feedback.needs);
  }

  /** Call when the outputs are whole. */
  discard(): void {
    for (const workspace of this.workspaces) workspace.discard();
  }
}
