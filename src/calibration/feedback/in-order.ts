// Takes the text through the original model and through the one that is being written, side by side and half a layer at
// a time. Each matrix is rounded for the inputs that it will really get, towards the outputs that the original gives.
import { FloatFile } from '../../compute/float-file.ts';
import { type Matrix, runsOf } from '../../compute/matrix.ts';
import { Forward } from '../../models/forward/forward.ts';
import {
  type Block,
  type Input,
  inputOf,
  inputsOfBlock,
  type Linear,
  type Mlp,
  type Network,
  type Norm,
} from '../../models/forward/network.ts';
import { range } from '../../runtime/sizes.ts';
import { notFinite } from '../layer-run.ts';
import type { Workshop } from './rounding.ts';
import { type Batch, gatherSums, type Pass, type Sums } from './sums.ts';

/** One chunk in this many is held out. */
const HELD_OUT_PERIOD = 16;
/** A token whose residual stream is more than this many times the usual size counts as if it were only so large. */
const LARGEST_SHARE = 4;

/** Writes the matrices that take an input, given its sums. A lack is in their inputs, or else in their outputs. */
export type RoundInput = (input: Input, sums: Sums[], at: number, lack: 'input' | 'output') => Promise<void>;

/** Of the original model, and of the written one. */
export type Pair<T> = [original: T, written: T];

/** Half a layer: a norm, the matrices that read it, and one that adds to the residual stream. */
interface Branch {
  norm: Norm;
  entries: Linear[];
  exit: Linear;
  after: Norm | undefined;
  inner(forward: Forward, x: Matrix): Matrix | Promise<Matrix>;
}

function branchesOf(block: Block): Record<'attention' | 'mlp', Branch> {
  const { norm, query, key, value, output, afterAttention, mlpNorm, afterMlp } = block;
  const mlp = block.mlps[0] as Mlp;
  return {
    attention: {
      norm,
      entries: [query, key, value],
      exit: output,
      after: afterAttention,
      inner: (forward, x) => forward.attend(x, block),
    },
    mlp: {
      norm: mlpNorm ?? norm,
      entries: mlp.gate ? [mlp.up, mlp.gate] : [mlp.up],
      exit: mlp.down,
      after: afterMlp,
      inner: (forward, x) => forward.expand(x, mlp, 0),
    },
  };
}

export const streamFiles = (place: string): Pair<string> => [`original-${place}.f32`, `written-${place}.f32`];

export class InOrder {
  readonly #shop: Workshop;
  readonly #network: Network;
  readonly #forward: Forward;
  readonly #tokens: Uint32Array;
  readonly #parts: Batch[][];
  readonly #round: RoundInput;

  constructor(shop: Workshop, network: Network, tokens: Uint32Array, chunksAtOnce: number, round: RoundInput) {
    const { context } = network;
    const chunks = range(tokens.length / context);
    // They come from all over the text, since its neighbours would flatter a chunk.
    const count = chunks.length < 2 ? 0 : Math.ceil(chunks.length / HELD_OUT_PERIOD);
    const heldOut = new Set(range(count).map((at) => Math.floor(((at + 0.5) * chunks.length) / count)));
    const order = [...chunks.filter((chunk) => !heldOut.has(chunk)), ...heldOut];
    this.#tokens = tokens.map(
      (_, at) => tokens[(order[Math.floor(at / context)] as number) * context + (at % context)] as number,
    );
    const learnt = tokens.length - count * context;
    const batches = (start: number, length: number) =>
      [...runsOf(length, chunksAtOnce * context)].map(([first, rows]): Batch => [start + first, rows]);
    this.#parts = [batches(0, learnt), ...(count > 0 ? [batches(learnt, count * context)] : [])];
    [this.#shop, this.#network, this.#round, this.#forward] = [shop, network, round, new Forward(shop.device, network)];
  }

  async #load(name: string, [first, rows]: Batch, columns = this.#network.width): Promise<Matrix> {
    using file = new FloatFile(this.#shop.path(name));
    const matrix = this.#shop.device.allocate(rows, columns);
    await file.loadRows(this.#shop.device, matrix, first);
    return matrix;
  }

  async #save(name: string, matrix: Matrix, [first]: Batch, where: string): Promise<void> {
    using file = new FloatFile(this.#shop.path(name));
    if (!(await file.saveRows(this.#shop.device, matrix, first))) throw notFinite(this.#network, where, this.#shop);
  }

  async #normalized(name: string, batch: Batch, norm: Norm): Promise<Matrix> {
    const x = this.#shop.device.allocate(batch[1], this.#network.width);
    using _ = this.#shop.device.scope();
    this.#forward.normalize(x, await this.#load(name, batch), norm);
    return x;
  }

  async #eachBatch(action: (batch: Batch) => Promise<void>): Promise<void> {
    for (const batch of this.#parts.flat()) {
      using _ = this.#shop.device.scope();
      await action(batch);
    }
  }

  #gather(inputs: Input[], lackWidth: number, run: Pass['run']): Promise<Sums[]> {
    const refusal = () => notFinite(this.#network, `the input of ${inputs[0]?.name}`, this.#shop);
    return gatherSums(this.#shop, this.#parts, { inputs, lackWidth, refusal, run });
  }

  embed(embeddings: Pair<Network['embedding']>, to: Pair<string>): Promise<void> {
    return this.#eachBatch(async (batch) => {
      const hidden = this.#shop.device.allocate(batch[1], this.#network.width);
      for (const [side, embedding] of embeddings.entries()) {
        this.#forward.embed(hidden, embedding, this.#tokens.subarray(batch[0], batch[0] + batch[1]));
        await this.#save(to[side] as string, hidden, batch, 'the embedding');
      }
    });
  }

  /** Writes the matrices that read a norm of the streams in `from`. */
  async roundEntries(input: Input, norms: Pair<Norm>, from: Pair<string>, drifts = true): Promise<void> {
    const sums = await this.#gather([input], drifts ? input.width : 0, async (batch, { see, addLack }) => {
      const [lacking, own] = [
        await this.#normalized(from[0], batch, norms[0]),
        await this.#normalized(from[1], batch, norms[1]),
      ];
      this.#shop.device.apply('add', [lacking, own], 1, -1);
      await see(input.name, 0, own);
      await addLack(lacking, own);
    });
    await this.#round(input, sums, 0, 'input');
  }

  /** Later norms shrink the errors of a token whose stream is massive, and those would swamp all the others'. */
  async #tokenWeights(hidden: Matrix): Promise<Matrix> {
    const { context, width } = this.#network;
    const values = await this.#shop.device.read(hidden);
    const sizes = new Float32Array(hidden.rows).map((_, row) => {
      let squares = 0;
      for (let at = row * width; at < (row + 1) * width; at++) squares += (values[at] as number) ** 2;
      return Math.sqrt(squares);
    });
    const medians = [...runsOf(hidden.rows, context)].map(
      ([first]) => sizes.slice(first, first + context).sort()[context >> 1] as number,
    );
    return this.#shop.device.constant(
      sizes.map(
        (size, row) => Math.min(1, (LARGEST_SHARE * (medians[Math.floor(row / context)] as number)) / size) || 1,
      ),
      1,
    );
  }

  /** The branch reads `from`, and adds to `onto` to make `to`. */
  async #runBranch(
    [original, written]: Pair<Branch>,
    from: Pair<string>,
    onto: Pair<string>,
    to: Pair<string>,
  ): Promise<void> {
    const [{ device }, forward, { exit, after }] = [this.#shop, this.#forward, original];
    await this.roundEntries(inputOf(original.entries), [original.norm, written.norm], from);
    const input = inputOf([exit]);
    const sums = await this.#gather([input], exit.weight.rows, async (batch, { see, addLack }) => {
      const lacking = await this.#load(onto[0], batch);
      const own = await written.inner(forward, await this.#normalized(from[1], batch, written.norm));
      await this.#save('inner.f32', own, batch, exit.tensor);
      const inner = await original.inner(forward, await this.#normalized(from[0], batch, original.norm));
      forward.addBranch(lacking, inner, exit, after);
      await this.#save(to[0], lacking, batch, exit.tensor);
      const weights = await this.#tokenWeights(lacking);
      // A matrix that writes straight to the stream makes up for the stream's error too. One before a norm cannot.
      if (after) {
        device.apply('add', [inner, own], 1, -1);
        forward.projectInto(lacking, inner, { ...exit, bias: undefined });
      } else {
        device.apply('add', [lacking, await this.#load(onto[1], batch)], 1, -1);
        device.apply('add', [lacking, forward.project(own, exit)], 1, -1);
      }
      for (const matrix of [lacking, own]) device.apply('weigh', [matrix, weights]);
      await see(input.name, 0, own);
      await addLack(lacking, own);
    });
    await this.#round(input, sums, 0, 'output');
    await this.#eachBatch(async (batch) => {
      const hidden = await this.#load(onto[1], batch);
      forward.addBranch(hidden, await this.#load('inner.f32', batch, input.width), written.exit, written.after);
      await this.#save(to[1], hidden, batch, exit.tensor);
    });
  }

  /** The two models send a token to different experts, so these are rounded for their own inputs and lack nothing. */
  async #runMixture(blocks: Pair<Block>, from: Pair<string>, to: Pair<string>): Promise<void> {
    const mix = async (
      forward: Forward,
      { mlps, router, mlpNorm, norm }: Block,
      side: number,
      batch: Batch,
      needsOutput: boolean,
    ) => {
      const hidden = await this.#load(from[side] as string, batch);
      await forward.mix(
        hidden,
        await this.#normalized(from[side] as string, batch, mlpNorm ?? norm),
        mlps,
        router as Linear,
        needsOutput,
      );
      return hidden;
    };
    const inputs = inputsOfBlock(blocks[0]).slice(-2);
    const sums = await this.#gather(inputs, 0, async (batch, { see }) => {
      await mix(new Forward(this.#shop.device, this.#network, see), blocks[0], 1, batch, false);
    });
    for (const [at, input] of inputs.entries()) await this.#round(input, sums, at, 'input');
    for (const [side, block] of blocks.entries())
      await this.#eachBatch(async (batch) =>
        this.#save(
          to[side] as string,
          await mix(this.#forward, block, side, batch, true),
          batch,
          `layer ${block.index}`,
        ),
      );
  }

  async runBlock(blocks: Pair<Block>, from: Pair<string>, to: Pair<string>): Promise<void> {
    const [original, written, middle] = [branchesOf(blocks[0]), branchesOf(blocks[1]), streamFiles('middle')];
    await this.#runBranch([original.attention, written.attention], from, from, middle);
    if (blocks[0].router) await this.#runMixture(blocks, middle, to);
    else await this.#runBranch([original.mlp, written.mlp], blocks[0].mlpNorm ? middle : from, middle, to);
  }
}
