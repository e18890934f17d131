import { requireFreeSpace } from '../engine/guards.ts';
import type { GgufMetadata } from '../formats/gguf/values.ts';
import type { InputFile } from '../io/input-file.ts';
import { type Input, inputOfHead, inputsOfBlock, type Network } from '../models/forward/network.ts';
import { readNetwork } from '../models/forward/read-network.ts';
import type { ModelTensor } from '../models/model.ts';
import { type Context, notify } from '../runtime/events.ts';
import type { Limits } from '../runtime/memory.ts';
import { progressMeter } from '../runtime/progress.ts';
import { sum } from '../runtime/sizes.ts';
import { activationBytes, layersDone, notFinite, runLayers, watchHead } from './layer-run.ts';
import { type DeviceNeeds, deviceNeeds, forwardThreads, openDevice } from './open-device.ts';
import type { ForwardSettings } from './settings.ts';
import { LayerStatistics, layOutStatistics, statisticsMemory } from './statistics.ts';
import { readChunks, type Text } from './text/chunks.ts';
import { runFingerprint, Workspace } from './workspace.ts';

export interface RunnableModel {
  name: string;
  metadata: GgufMetadata;
  tensors: ModelTensor[];
  inputs: InputFile[];
}

/** A calibration that has passed every check that needs no writing. */
export interface Calibration {
  network: Network;
  /** Each layer's. Among full Hessians, the head is one more layer. */
  layers: Input[][];
  isFull: boolean;
  tokens: Uint32Array;
  about: { dataset: string; chunks: number; context: number };
  inputs: InputFile[];
  needs: DeviceNeeds;
  settings: ForwardSettings & Limits;
}

export async function planCalibration(
  model: RunnableModel,
  text: Text,
  isFull: boolean,
  settings: ForwardSettings & Limits,
  context: Context,
): Promise<Calibration> {
  const network = await readNetwork(model.name, model, settings.context, model.inputs);
  const layers = [...network.blocks.map(inputsOfBlock), ...(isFull ? [[inputOfHead(network)]] : [])];
  const tokens = await readChunks(text, model, settings, context);
  const memories = layers.map((inputs) => statisticsMemory(inputs, isFull));
  const most = (key: keyof (typeof memories)[number]) => Math.max(...memories.map((memory) => memory[key]));
  const needs = deviceNeeds([network], tokens, {
    fixed: most('fixed'),
    wanted: most('wanted'),
    hostBytes: most('hostBytes'),
  });
  forwardThreads(needs, settings);
  const about = { dataset: text.name, chunks: needs.chunks, context: settings.context };
  return { network, layers, isFull, tokens, about, inputs: model.inputs, needs, settings };
}

export const layerFileName = (layer: number) => `layer-${String(layer).padStart(3, '0')}.safetensors`;

export const openWorkspace = (
  { inputs, tokens, about, isFull, layers }: Calibration,
  folder: string,
  label: string,
  context: Context,
) => new Workspace(folder, label, runFingerprint(inputs, tokens, [about, isFull, layers]), context);

/** Leaves a file of sums for each layer in the workspace. Returns the device's name, if there was anything left to do. */
export async function gatherStatistics(
  calibration: Calibration,
  workspace: Workspace,
  context: Context,
): Promise<string | undefined> {
  const { network, layers, isFull, tokens, inputs, needs, settings } = calibration;
  const run = { network, inputs, tokens, workspace, id: 'activations', endsEarly: !isFull };
  const [done, count] = [layersDone(run), network.blocks.length];
  if (done > 0) notify(context, `Resuming: ${done} of ${count} layers were already calibrated.`);
  if (isFull ? workspace.has('head') : done === count) return undefined;
  const bytes = activationBytes(run) + sum(layers.slice(done), (own) => layOutStatistics(own, isFull).size);
  requireFreeSpace([{ folder: workspace.folder, bytes }]);

  await using resources = new AsyncDisposableStack();
  const bench = await openDevice(needs, settings, context, resources);
  const advance = progressMeter(
    { phase: 'calibrating', unit: 'tokens' },
    tokens.length,
    (tokens.length * done) / count,
    context,
  );
  const observe = (index: number) =>
    new LayerStatistics(
      bench.device,
      layers[index] as Input[],
      isFull,
      bench.spare,
      workspace.path(layerFileName(index)),
      () => notFinite(network, index < count ? `layer ${index}` : 'the head', bench),
    );
  await runLayers(bench, run, (seen, layer) => advance(seen / count, layer), observe);
  if (isFull) {
    using observer = observe(count);
    await watchHead(bench, run, observer);
    await workspace.mark('head', [await observer.save()]);
  }
  return bench.device.backend.name;
}
