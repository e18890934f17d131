// Chooses the scales that --fold-scales moves. A block's step follows its largest weights, so a column whose errors cost
// much is stretched, and the row or gain that makes its input shrinks to match.
import { readFloats } from '../../checkpoint/read-floats.ts';
import { picked } from '../../checkpoint/view.ts';
import type { InputFile } from '../../io/input-file.ts';
import { foldEntry, foldedScales, isFoldKey, STEPS_AN_OCTAVE, withFolds } from '../../models/folds.ts';
import { type Block, EMBEDDING, type Linear, type Network } from '../../models/forward/network.ts';
import { usageError } from '../../runtime/errors.ts';
import { range, sum } from '../../runtime/sizes.ts';
import type { Survey } from '../budget/survey.ts';
import type { GgufSource, SourceTensor } from './source.ts';

/** A quarter would be best if the costs were exact. */
const POWER = 0.2;
const MOST_STEPS = 4 * STEPS_AN_OCTAVE;
const SAMPLED_ROWS = 128;

/** Matrices that read the same channels, and what makes those. */
interface Junction {
  readers: string[];
  /** A norm's name without its suffix, or a matrix for each expert. */
  maker: string | Linear[];
  /** Where several columns read one row of the maker. */
  channelOf?(column: number): number;
}

function junctionsOf(
  { index, query, key, value, output, mlpNorm, mlps, router }: Block,
  { heads, keyHeads, headSize }: Network,
): Junction[] {
  const names = (...linears: (Linear | undefined)[]) => [...new Set(linears.flatMap((linear) => linear?.tensor ?? []))];
  const { gate, up, down } = mlps[0] ?? {};
  const channelOf = (column: number) =>
    Math.floor(column / ((headSize * heads) / keyHeads)) * headSize + (column % headSize);
  return [
    { maker: `blk.${index}.attn_norm`, readers: names(query, key, value, ...(mlpNorm ? [] : [gate, up, router])) },
    { maker: [value], readers: names(output), channelOf },
    ...(mlpNorm ? [{ maker: `blk.${index}.ffn_norm`, readers: names(gate, up, router) }] : []),
    // Without a gate, the activation lies between the two matrices.
    ...(gate ? [{ maker: mlps.map((mlp) => mlp.up), readers: names(down) }] : []),
  ];
}

async function stepsFor(
  { readers, channelOf = Number }: Junction,
  tensorNamed: (name: string) => SourceTensor,
  survey: Survey | undefined,
  inputs: InputFile[],
) {
  const { columns } = tensorNamed(readers[0] as string).view;
  const [costs, sizes] = [new Float64Array(channelOf(columns - 1) + 1), new Float64Array(channelOf(columns - 1) + 1)];
  for (const name of readers) {
    const [{ view }, [use] = []] = [tensorNamed(name), survey?.sensitivities.get(name)];
    if (!use) continue;
    const rows = range(SAMPLED_ROWS).map((at) => Math.floor((at * view.rows) / SAMPLED_ROWS));
    const values = await readFloats(inputs, picked(view, view.rows, rows));
    const squares = range(columns).map((column) =>
      sum(rows.keys(), (row) => (values[row * columns + column] as number) ** 2),
    );
    const [allCosts, allSquares] = [sum(use.columnCosts, Number), sum(squares, Number)];
    for (const [column, square] of squares.entries()) {
      const channel = channelOf(column);
      costs[channel] = (costs[channel] as number) + (use.columnCosts[column] as number) * allSquares;
      sizes[channel] = (sizes[channel] as number) + square * allCosts;
    }
  }
  // A column that the few tokens hardly used may matter to others.
  const [leastCost = 0, leastSize = 0] = [costs, sizes].map(
    (list) => 0.1 * (list.toSorted()[list.length >> 1] as number),
  );
  const octaves = costs.map(
    (cost, channel) => POWER * Math.log2((cost + leastCost) / ((sizes[channel] as number) + leastSize)),
  );
  const mean = sum(octaves, Number) / octaves.length;
  return Int8Array.from(octaves, (octave) =>
    Math.max(-MOST_STEPS, Math.min(MOST_STEPS, Math.round(STEPS_AN_OCTAVE * (octave - mean)))),
  );
}

/** The same model with its scales moved, and its survey. Without a survey every scale is 1. */
export async function foldScales(model: GgufSource, network: Network, survey: Survey | undefined, inputs: InputFile[]) {
  if (model.metadata.keys().some(isFoldKey))
    throw usageError('The source has folded scales already. Leave out --fold-scales, or start from the original.');
  const tensors = new Map(model.tensors.map((tensor) => [tensor.name, tensor]));
  const metadata = new Map(model.metadata);
  const record = (name: string, axis: 'rows' | 'columns', steps: Int8Array) =>
    tensors.has(name) && metadata.set(...foldEntry(name, axis, steps));
  const head = network.head.tensor === EMBEDDING ? [] : [{ maker: 'output_norm', readers: [network.head.tensor] }];
  for (const junction of [...network.blocks.flatMap((block) => junctionsOf(block, network)), ...head] as Junction[]) {
    const { maker, readers, channelOf = Number } = junction;
    const steps = await stepsFor(junction, (name) => tensors.get(name) as SourceTensor, survey, inputs);
    const undone = steps.map((step) => -step);
    for (const name of readers)
      record(
        name,
        'columns',
        Int8Array.from(range(tensors.get(name)?.view.columns ?? 0), (column) => steps[channelOf(column)] as number),
      );
    if (typeof maker === 'string') for (const part of ['weight', 'bias']) record(`${maker}.${part}`, 'columns', undone);
    else {
      const name = maker[0]?.tensor ?? '';
      const rows = new Int8Array(tensors.get(name)?.view.rows ?? 0);
      for (const { firstRow } of maker) rows.set(undone, firstRow);
      record(name, 'rows', rows);
      record(name.replace(/weight$/, 'bias'), 'columns', rows);
    }
  }
  const sensitivities = new Map(
    [...(survey?.sensitivities ?? [])].map(([name, uses]) => {
      const [columns, rows] = [foldedScales(metadata, name, 'columns'), foldedScales(metadata, name, 'rows')];
      // The sampled rows grow or shrink as their gradients do the opposite, so only their mean square is left to undo.
      return [
        name,
        uses.map((use) => {
          const growth = sum(use.rows, (row) => (rows?.[row] ?? 1) ** 2) / use.rows.length;
          return {
            ...use,
            columnCosts: use.columnCosts.map((cost, column) => cost / growth / (columns?.[column] ?? 1) ** 2),
          };
        }),
      ];
    }),
  );
  return {
    model: { ...model, metadata, tensors: model.tensors.map((tensor) => withFolds(tensor, metadata)) },
    survey: survey && { ...survey, sensitivities },
  };
}
