// Runs a few chunks forward and then backward, to learn what each tensor's errors cost.
import { Kernels } from '../codecs/kernels.ts';
import { allFinite, FloatFile } from '../compute/float-file.ts';
import { type Matrix, runsOf } from '../compute/matrix.ts';
import { Backward, backwardMemory } from '../models/forward/backward.ts';
import { Forward } from '../models/forward/forward.ts';
import { EMBEDDING, type Linear, type Network } from '../models/forward/network.ts';
import type { Context } from '../runtime/events.ts';
import { progressMeter } from '../runtime/progress.ts';
import { seededRandom } from '../runtime/random.ts';
import type { RunnableModel } from './calibration.ts';
import { activationsPath, type LayerRun, notFinite, runLayer } from './layer-run.ts';
import { type Bench, deviceNeeds } from './open-device.ts';
import { type Sensitivity, SensitivitySums } from './sensitivity.ts';
import { spooled } from './spool.ts';

/** By tensor. A table that is both embedding and head has two. */
export type Sensitivities = Map<string, Sensitivity[]>;

const LOGITS_AT_ONCE = 1 << 24;
const positionsAtOnce = ({ head, context }: Network) => Math.min(context, Math.ceil(LOGITS_AT_ONCE / head.weight.rows));

export function surveyNeeds(network: Network, tokens: Uint32Array) {
  const { fixed, perChunk } = backwardMemory(network);
  const logits = positionsAtOnce(network) * network.head.weight.rows;
  return deviceNeeds([network], tokens, { fixed: fixed + logits, perChunk, hostBytes: 4 * logits });
}

/** Turns each row of probabilities into the gradient of the loss for a token drawn from them. */
function drawTokens(probabilities: Float32Array, size: number, firstPosition: number, draws: number[]): Float32Array {
  for (let start = 0; start < probabilities.length; start += size) {
    let [at, left] = [start, draws[firstPosition + start / size] as number];
    for (left -= probabilities[at] as number; left > 0 && at < start + size - 1;) left -= probabilities[++at] as number;
    probabilities[at] = (probabilities[at] as number) - 1;
  }
  return probabilities;
}

export async function surveyModel(
  bench: Bench,
  run: LayerRun,
  { tensors }: RunnableModel,
  context: Context,
): Promise<Sensitivities> {
  const [{ device, chunksAtOnce }, { network, tokens, workspace, inputs }] = [bench, run];
  const { width, blocks } = network;
  // The way back costs twice the way there.
  const advance = progressMeter({ phase: 'measuring', unit: 'tokens' }, tokens.length, 0, context);
  const share = 1 / (3 * blocks.length);
  for (const block of blocks)
    await runLayer(bench, run, block, undefined, (count) => advance(count * share, `layer ${block.index}`));

  const [kernels, found, sums] = [new Kernels(), new Map() as Sensitivities, new Map<string, SensitivitySums>()];
  const sumsOf = (name: string) =>
    sums.getOrInsertComputed(name, () => {
      const { rows, columns } = tensors.find((tensor) => tensor.name === name)?.view ?? { rows: 0, columns: 0 };
      return new SensitivitySums(kernels, rows, columns);
    });
  const finish = () => {
    for (const [name, own] of sums) {
      const sensitivity = own.finish(tokens.length);
      if (!allFinite(sensitivity.columnCosts)) throw notFinite(network, name, bench);
      found.getOrInsert(name, []).push(sensitivity);
    }
    sums.clear();
  };
  const watch = async ({ tensor, firstRow = 0 }: Linear, x: Matrix, gradient: Matrix) => {
    const weights = sumsOf(tensor).addGradients(await device.read(gradient), gradient.columns, firstRow);
    sumsOf(tensor).addInputs(await device.read(x), weights);
  };
  const [forward, backward] = [new Forward(device, network), new Backward(device, network, watch)];
  using gradients = new FloatFile(workspace.path('gradients.f32'));
  async function stepBack(
    layer: number,
    rowsAtOnce: number,
    action: (hidden: Matrix, gradient: Matrix, first: number) => Promise<void>,
  ) {
    using activations = new FloatFile(activationsPath(run, layer));
    for (const [first, rows] of runsOf(tokens.length, rowsAtOnce)) {
      using _ = device.scope();
      const [hidden, gradient] = [device.allocate(rows, width), device.allocate(rows, width)];
      if (layer > 0) await activations.loadRows(device, hidden, first);
      await action(hidden, gradient, first);
      if (!(await gradients.saveRows(device, gradient, first)))
        throw notFinite(network, `the gradient of layer ${layer}`, bench);
    }
    finish();
  }

  {
    using spool = await spooled(network.head, inputs, workspace.path('spool'));
    const [head, random] = [spool.part, seededRandom(1)];
    const draws = Array.from(tokens, random);
    await stepBack(blocks.length, positionsAtOnce(network), async (hidden, gradient, first) => {
      const x = device.allocate(hidden.rows, width);
      forward.normalize(x, hidden, head.norm);
      const logits = forward.logits(x, head, 0, head.weight.rows);
      device.apply('softmax', [logits], 1, 1, logits.columns);
      await device.write(logits, drawTokens((await device.read(logits)).slice(), logits.columns, first, draws));
      device.apply('weigh', [logits, device.constant(Float32Array.of(head.scale))]);
      device.apply('add', [gradient, x], 0, 0);
      await backward.through(gradient, logits, { tensor: head.tensor, weight: head.weight }, x);
      backward.unnormalize(gradient, hidden, head.norm);
    });
  }
  for (const stored of blocks.toReversed()) {
    using spool = await spooled(
      { block: stored, embedding: stored.index === 0 && network.embedding },
      inputs,
      workspace.path('spool'),
    );
    const { block, embedding } = spool.part;
    await stepBack(block.index, chunksAtOnce * network.context, async (hidden, gradient, first) => {
      const own = tokens.subarray(first, first + hidden.rows);
      if (embedding) forward.embed(hidden, embedding, own);
      await gradients.loadRows(device, gradient, first);
      await backward.runBlock(hidden, gradient, block);
      if (embedding) sumsOf(EMBEDDING).addLookups(await device.read(gradient), own, embedding.scale);
      advance(2 * hidden.rows * share, `layer ${block.index}`);
    });
  }
  return found;
}
