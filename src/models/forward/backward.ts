// The gradient of a loss with respect to activations, back through one block. Weights get no gradient. A router's
// choices count as fixed.
import { sliced } from '../../checkpoint/view.ts';
import type { Device } from '../../compute/device.ts';
import { columnsIn, inRowsOf, type Matrix, rowsIn, runsOf, turned } from '../../compute/matrix.ts';
import { ACTIVATIONS } from '../../compute/primitives.ts';
import { range } from '../../runtime/sizes.ts';
import { blockMemory, Forward, panelRows, QUERIES, type Sides } from './forward.ts';
import type { Block, Linear, Mlp, Network, Norm } from './network.ts';

/** Is shown a matrix's input, and the gradient of its output. */
export type GradientWatcher = (linear: Linear, x: Matrix, gradient: Matrix) => Promise<void>;

/** Beyond what the forward pass holds for any batch, and for each chunk. */
export function backwardMemory(network: Network) {
  const { heads, headSize, context, width, blocks, scoreCap } = network;
  const inner = Math.max(...blocks.map(({ mlps }) => mlps[0]?.down.weight.columns ?? 0));
  const perToken = 12 * width + Math.max(9 * heads * headSize, 4 * inner);
  return {
    fixed: (scoreCap ? 3 : 1) * heads * QUERIES * context + 4096,
    perChunk: Math.max(perToken * context, blockMemory(network).perChunk + 4 * width * context),
  };
}

export class Backward {
  readonly #device: Device;
  readonly #network: Network;
  readonly #forward: Forward;
  readonly #watch: GradientWatcher;

  constructor(device: Device, network: Network, watch: GradientWatcher) {
    [this.#device, this.#network, this.#watch, this.#forward] = [device, network, watch, new Forward(device, network)];
  }

  #copy(of: Matrix, factor = 1): Matrix {
    const out = this.#device.allocate(of.rows, of.columns);
    this.#device.apply('add', [out, of], 0, factor);
    return out;
  }

  #normalized(x: Matrix, norm: Norm): Matrix {
    const out = this.#device.allocate(x.rows, x.columns);
    this.#forward.normalize(out, x, norm);
    return out;
  }

  unnormalize(gradient: Matrix, x: Matrix, { gain }: Norm): void {
    using _ = this.#device.scope();
    const { epsilon, centres } = this.#network;
    this.#device.apply(
      'unnormalize',
      [inRowsOf(gradient, gain.columns), inRowsOf(x, gain.columns), this.#device.load(gain)],
      epsilon,
      Number(centres),
    );
  }

  /** Adds to `out` the gradient of a matrix's input. `norm` follows the matrix, and `gradient` is spent if there is one. */
  async through(out: Matrix, gradient: Matrix, linear: Linear, x: Matrix, norm?: Norm): Promise<void> {
    using _ = this.#device.scope();
    if (norm) this.unnormalize(gradient, this.#forward.project(x, linear), norm);
    await this.#watch(linear, x, gradient);
    for (const [first, rows] of runsOf(linear.weight.rows, panelRows(linear.weight.columns))) {
      using _ = this.#device.scope();
      this.#device.multiply(
        out,
        columnsIn(gradient, first, rows),
        turned(this.#device.load(sliced(linear.weight, first, rows))),
        { adds: true },
      );
    }
  }

  async #mlp(
    out: Matrix,
    gradient: Matrix,
    x: Matrix,
    { gate, up, down }: Mlp,
    after: Norm | undefined,
  ): Promise<void> {
    const device = this.#device;
    using _ = device.scope();
    const kind = ACTIVATIONS[this.#network.activation];
    const [before, factor] = [this.#forward.project(x, gate ?? up), gate && this.#forward.project(x, up)];
    const [inner, back] = [this.#copy(before), this.#copy(before, 0)];
    device.apply('activate', [inner], kind, 0);
    if (factor) device.apply('times', [inner, factor], 0);
    await this.through(back, this.#copy(gradient), down, inner, after);
    if (factor) {
      device.apply('add', [inner, before], 0, 1);
      device.apply('activate', [inner], kind, 0);
      device.apply('times', [inner, back], 0);
      await this.through(out, inner, up, x);
      device.apply('times', [back, factor], 0);
    }
    device.apply('unactivate', [back, before], kind);
    await this.through(out, back, gate ?? up, x);
  }

  async #mixture(out: Matrix, gradient: Matrix, x: Matrix, mlps: Mlp[], router: Linear): Promise<void> {
    const device = this.#device;
    for (const [expert, list] of (await this.#forward.route(x, router)).entries()) {
      if (list.length === 0) continue;
      using _ = device.scope();
      const picks = device.constant(Float32Array.from(list), 2);
      const [own, share] = [x, gradient].map((of) => {
        const rows = device.allocate(picks.rows, x.columns);
        device.apply('gather', [rows, picks, rowsIn(of, 0, 1)]);
        return rows;
      }) as [Matrix, Matrix];
      const back = this.#copy(own, 0);
      device.apply('weigh', [share, columnsIn(picks, 1, 1)]);
      await this.#mlp(back, share, own, mlps[expert] as Mlp, undefined);
      device.apply('scatter', [
        back,
        device.constant(
          Float32Array.from(list, (value, at) => (at % 2 ? 1 : value)),
          2,
        ),
        rowsIn(out, 0, 1),
      ]);
    }
  }

  /** The cap's slope is 1 - (capped / limit)^2. `scores` is spent. */
  #uncap(gradient: Matrix, scores: Matrix, limit: number): void {
    const device = this.#device;
    device.apply('activate', [scores], ACTIVATIONS.cap, limit);
    const lost = this.#copy(gradient);
    device.apply('times', [lost, scores], 0);
    device.apply('times', [lost, scores], 0);
    device.apply('add', [gradient, lost], 1, -(limit ** -2));
  }

  async #attention(out: Matrix, gradient: Matrix, x: Matrix, attended: Matrix, block: Block): Promise<void> {
    const [device, forward] = [this.#device, this.#forward];
    using _ = device.scope();
    const { heads, keyHeads, headSize, context, queryScale, scoreCap } = this.#network;
    const back = this.#copy(attended, 0);
    await this.through(back, this.#copy(gradient), block.output, attended, block.afterAttention);
    const names = ['query', 'key', 'value'] as const;
    const normOf = (name: keyof Sides) => (name === 'value' ? undefined : block.headNorms?.[name]);
    const each = (make: (name: keyof Sides) => Matrix) =>
      Object.fromEntries(names.map((name) => [name, make(name)])) as Sides;
    const sides = each((name) => forward.project(x, block[name], normOf(name)));
    const gradients = each((name) => this.#copy(sides[name], 0));
    forward.rotate(sides, block);
    const [room, spare] = [device.allocate(heads * QUERIES, context), device.allocate(heads * QUERIES, context)];
    const share = heads / keyHeads;
    for (const { weights, layOut, own, keys, compare, blend } of forward.attentionTiles(sides, room, block.window)) {
      const [scores, rows] = [layOut(spare), weights.rows / heads];
      compare(scores, back, sides.value);
      device.apply('unsoftmax', [scores, weights], queryScale);
      if (scoreCap) {
        using _ = device.scope();
        const raw = layOut(device.allocate(weights.rows, weights.columns));
        compare(raw, sides.query, sides.key);
        this.#uncap(scores, raw, scoreCap / queryScale);
      }
      blend(gradients.query, scores, sides.key);
      // Heads that share a key head add to the same rows, so they take turns.
      const batch = {
        count: keyHeads,
        out: headSize,
        a: share * rows * weights.columns,
        b: share * headSize,
        share: 1,
      };
      for (const member of range(share))
        for (const [to, by, of] of [
          [gradients.key, scores, sides.query],
          [gradients.value, weights, back],
        ] as const)
          device.multiply(
            keys(to),
            turned(rowsIn(by, member * rows, rows)),
            turned(columnsIn(own(of), member * headSize, headSize)),
            { adds: true, batch },
          );
    }
    forward.rotate(gradients, block, true);
    for (const name of names) await this.through(out, gradients[name], block[name], x, normOf(name));
  }

  /** Turns the gradient of a block's output into that of its input, `hidden`, in place. */
  async runBlock(hidden: Matrix, gradient: Matrix, block: Block): Promise<void> {
    const device = this.#device;
    using _ = device.scope();
    const { mlpNorm, mlps, router } = block;
    const x = this.#normalized(hidden, block.norm);
    const [attended, back] = [this.#forward.attend(x, block), this.#copy(hidden, 0)];
    {
      using _ = device.scope();
      const middle = this.#copy(hidden);
      this.#forward.addBranch(middle, attended, block.output, block.afterAttention);
      const input = mlpNorm ? this.#normalized(middle, mlpNorm) : x;
      if (router) await this.#mixture(back, gradient, input, mlps, router);
      else await this.#mlp(back, gradient, input, mlps[0] as Mlp, block.afterMlp);
      if (mlpNorm) {
        this.unnormalize(back, middle, mlpNorm);
        device.apply('add', [gradient, back], 1, 1);
        device.apply('add', [back, hidden], 0, 0);
      }
    }
    await this.#attention(back, gradient, x, attended, block);
    this.unnormalize(back, hidden, block.norm);
    device.apply('add', [gradient, back], 1, 1);
  }
}
