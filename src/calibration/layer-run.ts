// Takes all of a text through one layer before the next. Between layers its activations lie in a file.

import { rmSync } from 'node:fs';
import { FloatFile } from '../compute/float-file.ts';
import { runsOf } from '../compute/matrix.ts';
import type { InputFile } from '../io/input-file.ts';
import { Forward, type Watcher } from '../models/forward/forward.ts';
import type { Block, Network } from '../models/forward/network.ts';
import { BitpressError, modelError } from '../runtime/errors.ts';
import { range } from '../runtime/sizes.ts';
import type { Bench } from './open-device.ts';
import { spooled } from './spool.ts';
import type { Workspace } from './workspace.ts';

/** Watches one layer, and then saves what it saw in the file that it names. */
export interface LayerObserver extends Disposable {
  see: Watcher;
  save(): Promise<string>;
}

export interface LayerRun {
  network: Network;
  inputs: readonly InputFile[];
  /** Whole chunks. */
  tokens: Uint32Array;
  workspace: Workspace;
  /** Tells this run's files from those of others in the workspace. */
  id: string;
  /** Nothing reads the last layer's output, so it is not made. */
  endsEarly?: boolean;
}

/** Three layers' activations lie on disk while one of them is being synced. */
export const activationBytes = ({ network, tokens }: Pick<LayerRun, 'network' | 'tokens'>) =>
  3 * 4 * tokens.length * network.width;

export const layersDone = ({ network, workspace, id }: LayerRun) =>
  range(network.blocks.length + 1).findLast((count) => count === 0 || workspace.has(`${id}-${count}`)) as number;

export const activationsPath = ({ workspace, id }: LayerRun, layers: number) => workspace.path(`${id}-${layers}.f32`);

export function notFinite({ name }: Network, where: string, { device }: Pick<Bench, 'device'>) {
  const advice = device.backend.rounds
    ? ' If it is sound, its values are too large for this GPU: use --device cpu.'
    : '';
  return modelError(
    `The activations of ${name} turn NaN or infinite in ${where}. "bitpress verify" finds damaged weights.${advice}`,
  );
}

export async function runLayer(
  bench: Bench,
  run: LayerRun,
  stored: Block,
  observer: LayerObserver | undefined,
  advance: (tokens: number) => void,
) {
  const { device, chunksAtOnce } = bench;
  const { network, tokens, workspace, inputs } = run;
  const { index } = stored;
  using weights = await spooled(
    { block: stored, embedding: index === 0 && network.embedding },
    inputs,
    workspace.path('spool'),
  );
  const { block, embedding } = weights.part;
  const needsOutput = !run.endsEarly || index < network.blocks.length - 1;
  using before = new FloatFile(activationsPath(run, index));
  using after = new FloatFile(activationsPath(run, index + 1));
  const forward = new Forward(device, network, observer?.see);
  for (const [first, rows] of runsOf(tokens.length, chunksAtOnce * network.context)) {
    using _ = device.scope();
    const hidden = device.allocate(rows, network.width);
    if (embedding) forward.embed(hidden, embedding, tokens.subarray(first, first + rows));
    else await before.loadRows(device, hidden, first);
    await forward.runBlock(hidden, block, needsOutput);
    await device.finish();
    if (needsOutput && !(await after.saveRows(device, hidden, first)))
      throw notFinite(network, `layer ${index}`, bench);
    advance(rows);
  }
}

/** Shows the observer what the head is given, once every layer has run. */
export async function watchHead({ device, chunksAtOnce }: Bench, run: LayerRun, { see }: LayerObserver): Promise<void> {
  const { network, tokens, workspace, inputs } = run;
  using weights = await spooled({ norm: network.head.norm }, inputs, workspace.path('spool'));
  using activations = new FloatFile(activationsPath(run, network.blocks.length));
  for (const [first, rows] of runsOf(tokens.length, chunksAtOnce * network.context)) {
    using _ = device.scope();
    const [hidden, x] = [device.allocate(rows, network.width), device.allocate(rows, network.width)];
    await activations.loadRows(device, hidden, first);
    new Forward(device, network).normalize(x, hidden, weights.part.norm);
    await see(network.head.tensor, 0, x);
    await device.finish();
  }
}

/** Runs the layers that are left. */
export async function runLayers(
  bench: Bench,
  run: LayerRun,
  advance: (tokens: number, layer: string) => void,
  observe?: (layer: number) => LayerObserver,
): Promise<void> {
  const { network, workspace, id } = run;
  let syncing: Promise<unknown> = Promise.resolve();
  try {
    for (const block of network.blocks.slice(layersDone(run))) {
      const { index } = block;
      using observer = observe?.(index);
      await runLayer(bench, run, block, observer, (tokens) => advance(tokens, `layer ${index}`));
      const written = [activationsPath(run, index + 1), ...(observer ? [await observer.save()] : [])];
      await syncing;
      // The disk catches up while the next layer runs.
      syncing = workspace.mark(`${id}-${index + 1}`, written).then(() => rmSync(activationsPath(run, index)));
      syncing.catch(() => {});
    }
  } catch (error) {
    if (error instanceof BitpressError && error.kind === 'model') workspace.discard();
    throw error;
  } finally {
    await syncing;
  }
}
