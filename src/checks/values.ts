// Faults that only the tensors' bytes show.
import { isTokenTable, ownerOf } from '../checkpoint/names.ts';
import { bytesView, sliced } from '../checkpoint/view.ts';
import { TYPES } from '../codecs/types.ts';
import { type PassSettings, runPass, type Step } from '../engine/pass.ts';
import type { ScanResult, ScanTask } from '../engine/run-scan.ts';
import type { StoredTensor } from '../formats/stored-tensor.ts';
import type { TokenizerOutline } from '../models/tokenizers/outline.ts';
import type { Context } from '../runtime/events.ts';
import { formatSize, MiB, product, range } from '../runtime/sizes.ts';
import type { Weights } from '../sources/weight.ts';
import { type Fault, rowsText } from './fault.ts';

const TASK_BYTES = 8 * MiB;
/** A disk loses at least this much at a time. */
const SHORTEST_DAMAGE = 4096;
/** Trained models have the odd dead neuron, which is a row of zeros, but not this many together. */
const FEWEST_DEAD_ROWS = 4;
/** A run may take in a few bytes of its neighbours that are zero by chance. */
const CHANCE_BYTES = 32;
const MOST_RUNS_NAMED = 3;

/** Masks and clamps hold infinities on purpose. */
const MAY_BE_INFINITE = /mask|_(min|max)$/;
const MAY_BE_ZERO = /bias|mask|zero|g_idx|_ids$|lora_B|controlnet_|absmax|scale/i;

export interface Meaning {
  tokenizer: TokenizerOutline | undefined;
  /** For the shapes of packed tensors. */
  weights: Weights | undefined;
}

/** A packed tensor has the rows of the weight that it stands for. */
function rowsOf({ name, shape, bytes }: StoredTensor, weights: Weights | undefined): number {
  const [rows = 0] = weights?.get(name)?.shape ?? [];
  const isFlattened = shape.length < 2 || (shape.at(-1) as number) < 16;
  return isFlattened && String(weights?.get(name)?.shape) !== String(shape) && bytes % rows === 0
    ? rows
    : product(shape.slice(0, -1));
}

function zeroFaults(
  tensor: StoredTensor,
  rowCount: number,
  runs: ScanResult['zeroRuns'],
  { tokenizer }: Meaning,
): Fault[] {
  const { name, bytes } = tensor;
  const rowBytes = bytes / rowCount;
  const damaged = runs.flatMap(([start, end]): [number, number, number][] => {
    const [first, stop] = [Math.ceil(start / rowBytes), Math.floor(end / rowBytes)];
    const isWholeRows = stop > first && first * rowBytes - start < CHANCE_BYTES && end - stop * rowBytes < CHANCE_BYTES;
    if (!isWholeRows)
      return end - start >= SHORTEST_DAMAGE
        ? [[Math.floor(start / rowBytes), Math.ceil(end / rowBytes) - 1, end - start]]
        : [];
    if (!isTokenTable(`${ownerOf(name)}.weight`))
      return stop - first >= FEWEST_DEAD_ROWS && end - start >= SHORTEST_DAMAGE ? [[first, stop - 1, end - start]] : [];
    // Without a tokenizer, padding can be told only by its place at the end.
    const isUsed = (row: number) => tokenizer?.isOrdinary(row) ?? (stop < rowCount && stop - first >= FEWEST_DEAD_ROWS);
    const used = range(stop - first)
      .map((at) => first + at)
      .filter(isUsed);
    return used.length > 0 ? [[used[0] as number, used.at(-1) as number, used.length * rowBytes]] : [];
  });
  return damaged.slice(0, MOST_RUNS_NAMED).map(([first, last, length], at) => {
    const more =
      at === MOST_RUNS_NAMED - 1 && damaged.length > MOST_RUNS_NAMED
        ? `, and in ${damaged.length - MOST_RUNS_NAMED} more places`
        : '';
    return {
      kind: 'zeros',
      tensor: name,
      rows: [first, last],
      message: `Tensor ${name} in ${tensor.file.name} holds ${formatSize(length)} of zeros in ${rowsText([first, last])}${more}.`,
    };
  });
}

/** Reads every byte once, in the order of the files. */
export async function valueFaults(
  all: Iterable<StoredTensor>,
  meaning: Meaning,
  settings: Pick<PassSettings, 'inputs' | 'threads'>,
  context: Context,
): Promise<Fault[]> {
  const tensors = [...Map.groupBy(all, ({ file }) => file).values()].flatMap((members) =>
    members.sort((a, b) => a.offset - b.offset),
  );
  const plans = tensors.map((tensor) => {
    const { name, type, bytes } = tensor;
    const rows = rowsOf(tensor, meaning.weights);
    const length = TASK_BYTES - (TASK_BYTES % TYPES[type].blockBytes);
    const shortestRun = Math.min(SHORTEST_DAMAGE, bytes / rows);
    const steps = range(Math.ceil(bytes / length)).map((at): Step<ScanTask> => {
      const view = sliced(bytesView(tensor), at * length, Math.min(length, bytes - at * length)) as ScanTask['view'];
      return { name, size: view.rows, task: { kind: 'scan', view, type, shortestRun } };
    });
    return { tensor, rows, length, steps };
  });
  const results = (
    await runPass(
      plans.flatMap(({ steps }) => steps),
      { ...settings, phase: 'checking', unit: 'bytes' },
      context,
    )
  ).values();

  return plans.flatMap(({ tensor, rows, length, steps }) => {
    const { name, type, bytes, file } = tensor;
    const runs: ScanResult['zeroRuns'] = [];
    let nonFiniteAt: number | undefined;
    for (const at of steps.keys()) {
      const result = results.next().value as ScanResult;
      if (result.nonFiniteAt !== undefined) nonFiniteAt ??= at * length + result.nonFiniteAt;
      for (const [start, end] of result.zeroRuns) {
        const last = runs.at(-1);
        if (last?.[1] === at * length + start) last[1] = at * length + end;
        else runs.push([at * length + start, at * length + end]);
      }
    }
    const faults = rows > 1 && !MAY_BE_ZERO.test(name) ? zeroFaults(tensor, rows, runs, meaning) : [];
    if (nonFiniteAt === undefined || MAY_BE_INFINITE.test(name)) return faults;
    const row = Math.floor((nonFiniteAt * rows) / bytes);
    const what = TYPES[type].blockSize > 1 ? 'a scale that is NaN or infinite' : 'NaN or infinity';
    return [
      {
        kind: 'non-finite',
        tensor: name,
        rows: [row, row],
        message: `Tensor ${name} in ${file.name} holds ${what}, first in row ${row}.`,
      },
      ...faults,
    ];
  });
}
