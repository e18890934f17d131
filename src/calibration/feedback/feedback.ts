// Plans a job's error feedback: what it learns from, what it needs, and which of an output's tensors it rounds.
import { originsOf, type View } from '../../checkpoint/view.ts';
import { kindOf, type PlainEncoding } from '../../encoders/index.ts';
import type { OutputPlan, PlannedTensor } from '../../engine/plan.ts';
import type { GgufMetadata } from '../../formats/gguf/values.ts';
import type { InputFile } from '../../io/input-file.ts';
import { findPlace } from '../../io/place.ts';
import { PANEL } from '../../methods/panels.ts';
import { blockMemory } from '../../models/forward/forward.ts';
import { type Input, inputOfHead, inputsOfBlock, type Network } from '../../models/forward/network.ts';
import { readNetwork } from '../../models/forward/read-network.ts';
import type { Operation } from '../../operations/operation.ts';
import type { Context } from '../../runtime/events.ts';
import type { Limits } from '../../runtime/memory.ts';
import { product } from '../../runtime/sizes.ts';
import type { RunnableModel } from '../calibration.ts';
import { type DeviceNeeds, deviceNeeds } from '../open-device.ts';
import type { ForwardSettings } from '../settings.ts';
import { statisticsMemory } from '../statistics.ts';
import { openText, readChunks, textIn } from '../text/chunks.ts';
import { runFingerprint } from '../workspace.ts';
import { crossFloats } from './cross-sums.ts';
import { openHessians, type SavedHessians } from './saved-hessians.ts';
import { runStages, type Staged } from './stages.ts';

export type FeedbackSettings = ForwardSettings & Limits & { damping: number | undefined };

export interface Feedback {
  model: RunnableModel;
  network: Network;
  /** Each layer's. */
  layers: Input[][];
  /** There are tokens to run or saved Hessians, never both. */
  tokens: Uint32Array | undefined;
  saved: SavedHessians | undefined;
  about: { dataset: string; chunks: number };
  /** The metadata of any scales that this job folds, which saved Hessians know nothing of. */
  folds: GgufMetadata;
  /** The model's files, and those of the text or the Hessians. */
  inputs: InputFile[];
  needs: DeviceNeeds;
  scratchBytes: number;
  settings: FeedbackSettings;
}

function needsOf(network: Network, layers: Input[][], tokens: Uint32Array | undefined) {
  const { width, context, head } = network;
  const { widest, perChunk } = blockMemory(network);
  const inputs = layers.flat();
  const longest = Math.max(...inputs.map((input) => input.width));
  const sums = (input: Input) => statisticsMemory([input], true).wanted;
  const mostSums =
    Math.max(...inputs.map(sums)) +
    (inputs.some(({ experts }) => experts > 1)
      ? sums({ ...(inputs[0] as Input), experts: inputs.at(-1)?.experts ?? 1 })
      : 0);
  const needs = deviceNeeds([network], tokens ?? new Uint32Array(context), {
    fixed: 6 * PANEL * (widest + PANEL),
    perChunk: perChunk + context * (widest + 2 * width),
    wanted: mostSums + (tokens ? crossFloats(width, longest) : 0),
    // Bands and panels of the longest matrix, on their way through the main thread.
    hostBytes: 6 * 4 * PANEL * 2 * widest + 32 * 2 ** 20,
  });
  const streams = tokens
    ? tokens.length * (6 * width + longest) + 2 * width * Math.max(3 * longest, head.weight.rows)
    : 0;
  return { needs, scratchBytes: 4 * (streams + 2 * mostSums + 5 * longest ** 2 + 4 * width * longest) };
}

/** `address` is a text, a folder of Hessians, or undefined for the built-in text. */
export async function planFeedback(
  model: RunnableModel,
  address: string | undefined,
  settings: FeedbackSettings,
  operation: Operation,
): Promise<Feedback> {
  const place = address === undefined ? undefined : await findPlace(address, operation, operation.resources);
  const isSaved = place && (!place.file || place.file.toLowerCase() === 'hessians.json');
  // Saved Hessians run no chunk, so no context can be too long for them.
  const network = await readNetwork(model.name, model, isSaved ? 1 : settings.context, model.inputs);
  const layers = network.blocks.map(inputsOfBlock);
  const saved = isSaved ? await openHessians(place.folder, place.name, layers, inputOfHead(network)) : undefined;
  const text = saved
    ? undefined
    : place
      ? textIn(place.folder.require(place.file as string))
      : await openText(undefined, operation, operation.resources);
  const tokens = text && (await readChunks(text, model, settings, operation));
  const about = saved?.about ?? { dataset: text?.name ?? '', chunks: (tokens?.length ?? 0) / settings.context };
  const inputs = [...model.inputs, ...(place?.folder.opened.values() ?? [])];
  return {
    model,
    network,
    layers,
    tokens,
    saved,
    about,
    inputs,
    settings,
    folds: new Map(),
    ...needsOf(network, layers, tokens),
  };
}

/** The same for the model with its scales folded. */
export async function withFoldedModel(
  feedback: Feedback,
  folded: Pick<RunnableModel, 'metadata' | 'tensors'>,
): Promise<Feedback> {
  const model = { ...feedback.model, ...folded };
  return {
    ...feedback,
    model,
    folds: model.metadata,
    network: await readNetwork(model.name, model, feedback.network.context, model.inputs),
  };
}

const originOf = (view: View) => {
  const [{ location, offset } = { location: '', offset: 0 }] = originsOf(view);
  return `${location} ${offset}`;
};

/** The network's tensor for each of a folder's weights. They have other names, so they are told by their bytes. */
export function inNetwork({ model: { tensors } }: Feedback, planned: { view: View }[]) {
  const byOrigin = new Map(
    tensors.filter(({ shape }) => shape.length === 2).map((tensor) => [originOf(tensor.view), tensor]),
  );
  return planned.map(({ view }) => {
    const tensor = byOrigin.get(originOf(view));
    return tensor?.view.columns === view.columns ? tensor : undefined;
  });
}

/** The plan with feedback for every quantized matrix whose input is known. */
export function withFeedback(feedback: Feedback, plain: OutputPlan, context: Context): Staged {
  const { model, network, layers, tokens, saved, inputs, settings } = feedback;
  const known = new Set(layers.flat().flatMap(({ tensors }) => tensors));
  if (tokens || saved?.byInput.has(network.head.tensor)) known.add(network.head.tensor);
  // A text is known by its tokens, so that a fresh copy of it does not cost the hours already spent.
  const files = tokens ? model.inputs : inputs;
  const fingerprint = runFingerprint(files, tokens ?? new Uint32Array(), [settings.context, settings.damping]);
  const indexes = new Map<string, number>();
  const named = plain.isFolder ? inNetwork(feedback, plain.tensors) : plain.tensors;
  const tensors = plain.tensors.map((tensor, index): PlannedTensor => {
    const { encoding, view, shape } = tensor;
    const name = named[index]?.name ?? '';
    if (!known.has(name) || !kindOf(encoding).steering?.(encoding, view)) return tensor;
    indexes.set(name, index);
    return {
      ...tensor,
      matrixRows: view.rows / product(shape.slice(0, -2)),
      encoding: { kind: 'steered', inner: encoding as PlainEncoding, fingerprint },
    };
  });
  const staged: Staged = {
    plan: { ...plain, tensors, stages: (staging) => runStages(feedback, staged, staging, context) },
    indexes,
    results: {},
  };
  if (indexes.size === 0) staged.plan = plain;
  return staged;
}
