// The forward pass of every family, on any device. No weights stay there: each panel is loaded as it is needed.
import { affine, picked, sliced, type View } from '../../checkpoint/view.ts';
import type { Device } from '../../compute/device.ts';
import { columnsIn, inRowsOf, type Matrix, rowsIn, runsOf, turned } from '../../compute/matrix.ts';
import { ACTIVATIONS } from '../../compute/primitives.ts';
import { range, sum } from '../../runtime/sizes.ts';
import type { Block, Linear, Mlp, Network, Norm } from './network.ts';

/** The most weights that are loaded at once. */
const PANEL_FLOATS = 1 << 22;
const PANEL_ROWS_MULTIPLE = 128;
/** The logits of this many tokens are held at a time. */
export const VOCABULARY_PART = 2048;
/** Attention takes this many queries at a time, so that its scores do not grow with the square of the context. */
export const QUERIES = 128;

/** Is shown the activations that a tensor multiplies, before it does. */
export type Watcher = (tensor: string, expert: number, activations: Matrix) => Promise<void>;

export type Sides = Record<'query' | 'key' | 'value', Matrix>;

export interface AttentionTile {
  /** A row for each head and query, and a column for each key. */
  weights: Matrix;
  /** Other room, in the shape of the weights. */
  layOut(room: Matrix): Matrix;
  /** The first head's part of a matrix with a row for each token: the tile's queries, or its keys. */
  own(of: Matrix): Matrix;
  keys(of: Matrix): Matrix;
  /** Head by head: `out` is each query's row of `a` times each key's row of `b`. */
  compare(out: Matrix, a: Matrix, b: Matrix): void;
  /** Head by head: each query's row of `out` is the keys' rows of `b`, weighted by `by`. */
  blend(out: Matrix, by: Matrix, b: Matrix): void;
}

export const panelRows = (columns: number) =>
  Math.max(1, Math.floor(PANEL_FLOATS / columns / PANEL_ROWS_MULTIPLE)) * PANEL_ROWS_MULTIPLE;

/** The floats that a block holds at its peak, and its longest row. */
export function blockMemory({ blocks, width, heads, keyHeads, headSize, context }: Network) {
  const [queries, keys] = [heads * headSize, keyHeads * headSize];
  const inner = Math.max(...blocks.map(({ mlps }) => mlps[0]?.down.weight.columns ?? 0));
  const experts = blocks[0]?.router?.weight.rows ?? 0;
  const widest = Math.max(width, inner, queries, VOCABULARY_PART);
  const perToken = 4 * width + Math.max(2 * queries + 2 * keys, 2 * inner + (experts && 2 * width + experts + 2));
  const constants = 2 * context * headSize + 4 * widest + 4096;
  const panel = Math.max(PANEL_FLOATS, PANEL_ROWS_MULTIPLE * widest);
  return { widest, perChunk: perToken * context, fixed: panel + heads * QUERIES * context + constants };
}

export class Forward {
  readonly #device: Device;
  readonly #network: Network;
  readonly #watch: Watcher | undefined;

  constructor(device: Device, network: Network, watch?: Watcher) {
    [this.#device, this.#network, this.#watch] = [device, network, watch];
  }

  /** Fills `hidden` from whole chunks of tokens. */
  embed(hidden: Matrix, { table, scale, positions }: Network['embedding'], tokens: Uint32Array): void {
    using _ = this.#device.scope();
    this.#device.apply('add', [hidden, this.#device.load(picked(table, table.rows, [...tokens]))], 0, scale);
    this.#addBias(hidden, positions);
  }

  #addBias(out: Matrix, bias: View | undefined): void {
    using _ = this.#device.scope();
    if (bias) this.#device.apply('add', [out, this.#device.load(bias)], 1, 1);
  }

  normalize(out: Matrix, x: Matrix, { gain, bias }: Norm): void {
    using _ = this.#device.scope();
    const { epsilon, centres } = this.#network;
    const [to, from] = [inRowsOf(out, gain.columns), inRowsOf(x, gain.columns)];
    this.#device.apply('normalize', [to, from, this.#device.load(gain)], epsilon, Number(centres));
    this.#addBias(to, bias);
  }

  projectInto(
    out: Matrix,
    x: Matrix,
    { weight, bias }: Linear,
    options: { adds?: boolean; mayRound?: boolean } = {},
  ): Matrix {
    for (const [first, rows] of runsOf(weight.rows, panelRows(weight.columns))) {
      using _ = this.#device.scope();
      const panel = this.#device.load(sliced(weight, first, rows));
      this.#device.multiply(columnsIn(out, first, rows), x, panel, { mayRound: true, ...options });
    }
    this.#addBias(out, bias);
    return out;
  }

  project(x: Matrix, linear: Linear, norm?: Norm): Matrix {
    const out = this.#device.allocate(x.rows, linear.weight.rows);
    if (!norm) return this.projectInto(out, x, linear);
    using _ = this.#device.scope();
    this.normalize(out, this.project(x, linear), norm);
    return out;
  }

  /** Each run of queries, with the keys that it sees and its attention weights, which lie in `room`. */
  *attentionTiles({ query, key }: Sides, room: Matrix, window: number): Generator<AttentionTile> {
    const { context, heads, keyHeads, headSize, queryScale, scoreCap } = this.#network;
    for (const [chunk] of runsOf(query.rows, context)) {
      for (const [first, rows] of runsOf(context, QUERIES)) {
        const start = Math.max(0, first + 1 - window);
        const seen = first + rows - start;
        const layOut = (of: Matrix) => ({ ...of, rows: heads * rows, columns: seen, rowStep: seen });
        const own = (of: Matrix) => columnsIn(rowsIn(of, chunk + first, rows), 0, headSize);
        const keys = (of: Matrix) => columnsIn(rowsIn(of, chunk + start, seen), 0, headSize);
        const batch = { count: heads, b: headSize, share: heads / keyHeads };
        const compare = (out: Matrix, a: Matrix, b: Matrix) =>
          this.#device.multiply(rowsIn(out, 0, rows), own(a), keys(b), {
            batch: { ...batch, out: rows * seen, a: headSize },
          });
        const blend = (out: Matrix, by: Matrix, b: Matrix) =>
          this.#device.multiply(own(out), rowsIn(by, 0, rows), turned(keys(b)), {
            batch: { ...batch, out: headSize, a: rows * seen },
          });
        const weights = layOut(room);
        compare(weights, query, key);
        if (scoreCap) this.#device.apply('activate', [weights], ACTIVATIONS.cap, scoreCap / queryScale);
        this.#device.apply('softmax', [weights], queryScale, rows, window);
        yield { weights, layOut, own, keys, compare, blend };
      }
    }
  }

  /** Applies the rotary embedding to queries and keys, or undoes it. */
  rotate(sides: Pick<Sides, 'query' | 'key'>, { turns }: Block, undoes = false): void {
    using _ = this.#device.scope();
    const { context, headSize, adjacentPairs } = this.#network;
    for (const side of turns ? (['query', 'key'] as const) : []) {
      const table = turns?.[side] as Float32Array;
      const pairs = table.length / context / 2;
      const signed = undoes ? table.map((value, at) => (at % 2 ? -value : value)) : table;
      this.#device.apply(
        'rotate',
        [sides[side], this.#device.constant(signed, 2 * pairs)],
        headSize,
        pairs,
        Number(adjacentPairs),
      );
    }
  }

  /** The activations that attention's last matrix takes. */
  attend(x: Matrix, block: Block): Matrix {
    const query = this.project(x, block.query, block.headNorms?.query);
    using _ = this.#device.scope();
    const sides = { query, key: this.project(x, block.key, block.headNorms?.key), value: this.project(x, block.value) };
    this.rotate(sides, block);
    const room = this.#device.allocate(this.#network.heads * QUERIES, this.#network.context);
    for (const { weights, blend } of this.attentionTiles(sides, room, block.window)) blend(query, weights, sides.value);
    return query;
  }

  /** The activations that an MLP's last matrix takes. */
  async expand(x: Matrix, { gate, up, down }: Mlp, expert: number): Promise<Matrix> {
    await this.#watch?.(up.tensor, expert, x);
    const inner = this.project(x, gate ?? up);
    this.#device.apply('activate', [inner], ACTIVATIONS[this.#network.activation], 0);
    if (gate) {
      using _ = this.#device.scope();
      this.#device.apply('times', [inner, this.project(x, up)], 0);
    }
    await this.#watch?.(down.tensor, expert, inner);
    return inner;
  }

  /** For each expert: the row and the weight of every token that chooses it. */
  async route(x: Matrix, router: Linear): Promise<number[][]> {
    using _ = this.#device.scope();
    await this.#watch?.(router.tensor, 0, x);
    const experts = range(router.weight.rows);
    const out = this.#device.allocate(x.rows, experts.length);
    const logits = await this.#device.read(this.projectInto(out, x, router, { mayRound: false }));
    const picks = experts.map((): number[] => []);
    for (let row = 0; row < x.rows; row++) {
      const logit = (expert: number) => logits[row * experts.length + expert] as number;
      const chosen = experts.toSorted((a, b) => logit(b) - logit(a)).slice(0, this.#network.expertsUsed);
      const weightOf = (expert: number) => Math.exp(logit(expert) - logit(chosen[0] as number));
      const total = sum(chosen, weightOf);
      for (const expert of chosen) picks[expert]?.push(row, weightOf(expert) / total);
    }
    return picks;
  }

  async mix(hidden: Matrix, x: Matrix, mlps: Mlp[], router: Linear, needsOutput: boolean): Promise<void> {
    const device = this.#device;
    for (const [expert, list] of (await this.route(x, router)).entries()) {
      if (list.length === 0) continue;
      using _ = device.scope();
      const [mlp, picks] = [mlps[expert] as Mlp, device.constant(Float32Array.from(list), 2)];
      const own = device.allocate(picks.rows, x.columns);
      device.apply('gather', [own, picks, rowsIn(x, 0, 1)]);
      const inner = await this.expand(own, mlp, expert);
      if (needsOutput) device.apply('scatter', [this.projectInto(own, inner, mlp.down), picks, rowsIn(hidden, 0, 1)]);
    }
  }

  addBranch(hidden: Matrix, x: Matrix, linear: Linear, norm: Norm | undefined): void {
    using _ = this.#device.scope();
    if (norm) this.#device.apply('add', [hidden, this.project(x, linear, norm)], 1, 1);
    else this.projectInto(hidden, x, linear, { adds: true });
  }

  /** Takes whole chunks through one block, in place. Where only the watcher is served, the last product is left out. */
  async runBlock(hidden: Matrix, block: Block, needsOutput = true): Promise<void> {
    using _ = this.#device.scope();
    const x = this.#device.allocate(hidden.rows, hidden.columns);
    this.normalize(x, hidden, block.norm);
    await this.#watch?.(block.query.tensor, 0, x);
    {
      using _ = this.#device.scope();
      const attended = this.attend(x, block);
      await this.#watch?.(block.output.tensor, 0, attended);
      this.addBranch(hidden, attended, block.output, block.afterAttention);
    }
    if (block.mlpNorm) this.normalize(x, hidden, block.mlpNorm);
    if (block.router) return await this.mix(hidden, x, block.mlps, block.router, needsOutput);
    const mlp = block.mlps[0] as Mlp;
    const inner = await this.expand(x, mlp, 0);
    if (needsOutput) this.addBranch(hidden, inner, mlp.down, block.afterMlp);
  }

  /** The logits of some tokens, from the normalized output of the last block. */
  logits(x: Matrix, { tensor, weight, scale, cap }: Network['head'], first: number, count: number): Matrix {
    const out = this.#device.allocate(x.rows, count);
    const rows = sliced(weight, first, count);
    this.projectInto(out, x, { tensor, weight: scale === 1 ? rows : affine(rows, scale) });
    if (cap) this.#device.apply('activate', [out], ACTIVATIONS.cap, cap);
    return out;
  }
}
