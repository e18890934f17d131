// Scores models on the second half of each chunk, as llama-perplexity does. No logits are kept.

import type { Device } from '../compute/device.ts';
import { allFinite, FloatFile } from '../compute/float-file.ts';
import { type Matrix, rowsIn, runsOf } from '../compute/matrix.ts';
import { SCORE_FLOATS } from '../compute/primitives.ts';
import { Forward, VOCABULARY_PART } from '../models/forward/forward.ts';
import type { Network } from '../models/forward/network.ts';
import { range, sum } from '../runtime/sizes.ts';
import { activationsPath, type LayerRun, notFinite } from './layer-run.ts';
import type { Bench } from './open-device.ts';
import { addPart, Tally } from './scores.ts';
import { spooled } from './spool.ts';

const firstScored = (context: number) => Math.floor(context / 2);
export const scoredInChunk = (context: number) => context - 1 - firstScored(context);

/** The floats that scoring holds for each chunk. */
export function scoringMemory(networks: Network[], context: number): number {
  const widths = networks.map(({ width }) => width);
  return (
    scoredInChunk(context) * (sum(widths, Number) + Math.max(...widths) + 2 * VOCABULARY_PART + SCORE_FLOATS + 1) +
    1024 * widths.length
  );
}

/** The scored positions of some chunks, ready for the head. */
async function lastActivations(
  device: Device,
  run: LayerRun,
  head: Network['head'],
  firstChunk: number,
  chunks: number,
): Promise<Matrix> {
  const { network } = run;
  const { context, width, blocks } = network;
  const scored = scoredInChunk(context);
  const out = device.allocate(chunks * scored, width);
  using _ = device.scope();
  using file = new FloatFile(activationsPath(run, blocks.length));
  const hidden = device.allocate(out.rows, width);
  for (const chunk of range(chunks))
    await file.loadRows(
      device,
      rowsIn(hidden, chunk * scored, scored),
      (firstChunk + chunk) * context + firstScored(context),
    );
  new Forward(device, network).normalize(out, hidden, head.norm);
  return out;
}

/** For runs over the same tokens that have been through all layers. The first is the original of the others. */
export async function tallyRuns(bench: Bench, runs: LayerRun[], advance: (tokens: number) => void): Promise<Tally[]> {
  const { device, chunksAtOnce } = bench;
  const {
    tokens,
    network: { context },
  } = runs[0] as LayerRun;
  const scored = scoredInChunk(context);
  using spools = new DisposableStack();
  const models = [];
  for (const run of runs) {
    const { part: head } = spools.use(
      await spooled(run.network.head, run.inputs, run.workspace.path(`${run.id}-spool`)),
    );
    models.push({ run, head, size: head.weight.rows, forward: new Forward(device, run.network) });
  }
  // Vocabularies may differ in their padding, so a part ends wherever one of them does.
  const sizes = models.map(({ size }) => size);
  const ends = [
    ...new Set([...sizes, ...range(Math.ceil(Math.max(...sizes) / VOCABULARY_PART)).map((at) => at * VOCABULARY_PART)]),
  ].sort((a, b) => a - b);
  const tallies = runs.map(() => new Tally((tokens.length / context) * scored));

  for (const [firstChunk, chunks] of runsOf(tokens.length / context, chunksAtOnce)) {
    using _ = device.scope();
    const next = (row: number) =>
      tokens[(firstChunk + Math.floor(row / scored)) * context + firstScored(context) + (row % scored) + 1] as number;
    const targets = device.constant(Float32Array.from(range(chunks * scored), next), 1);
    const results = device.allocate(targets.rows, SCORE_FLOATS);
    const states: Matrix[] = [];
    for (const { run, head } of models) states.push(await lastActivations(device, run, head, firstChunk, chunks));

    for (const [at, end] of ends.slice(1).entries()) {
      using _ = device.scope();
      const first = ends[at] as number;
      const parts: (Float32Array | undefined)[] = [];
      let base: Matrix | undefined;
      for (const [index, { run, head, size, forward }] of models.entries()) {
        if (first >= size) continue;
        using _ = index > 0 ? device.scope() : undefined;
        const logits = forward.logits(states[index] as Matrix, head, first, end - first);
        if (index === 0) base = logits;
        device.apply('score', [logits, base ?? logits, targets, results], first);
        parts[index] = (await device.read(results)).slice();
        if (!allFinite(parts[index])) throw notFinite(run.network, 'the output head', bench);
      }
      for (let row = 0; row < targets.rows; row++)
        addPart(
          tallies,
          firstChunk * scored + row,
          parts.map((part) => part?.subarray(row * SCORE_FLOATS, (row + 1) * SCORE_FLOATS)),
        );
    }
    advance(chunks * context);
  }
  return tallies;
}
