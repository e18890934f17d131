// Passes over the calibration tokens that gather what one stage needs, apart for the tokens that are held out.
import { sliced, type View } from '../../checkpoint/view.ts';
import { FloatFile } from '../../compute/float-file.ts';
import { columnsIn, type Matrix, runsOf, turned } from '../../compute/matrix.ts';
import { LocalFile } from '../../io/local-file.ts';
import type { PackedHessian } from '../../methods/hessian.ts';
import { floatsAt, PANEL } from '../../methods/panels.ts';
import type { Watcher } from '../../models/forward/forward.ts';
import type { Input } from '../../models/forward/network.ts';
import { LayerStatistics, statisticsMemory } from '../statistics.ts';
import { CrossSums } from './cross-sums.ts';
import type { Workshop } from './rounding.ts';
import { hessiansIn } from './saved-hessians.ts';

/** The first token of some whole chunks, and their number of tokens. */
export type Batch = [first: number, rows: number];

export interface Sums {
  /** By input: one for each expert. */
  hessians: PackedHessian[][];
  /** The sum of what was lacking, times the input. */
  lack: View | undefined;
}

export interface Gatherer {
  see: Watcher;
  /** For the first input, where there is a lack to gather. */
  addLack(lacking: Matrix, x: Matrix): Promise<void>;
}

export interface Pass {
  inputs: Input[];
  /** The width of what is lacking, or 0. */
  lackWidth: number;
  refusal(): Error;
  run(batch: Batch, gatherer: Gatherer): Promise<void>;
}

/** `parts` are the batches to learn from, and those to judge by if there are any. */
export async function gatherSums(
  { device, spare, path }: Workshop,
  parts: Batch[][],
  { inputs, lackWidth, refusal, run }: Pass,
): Promise<Sums[]> {
  const sums: Sums[] = [];
  for (const [part, batches] of parts.entries()) {
    const forHessians = Math.min(spare, statisticsMemory(inputs, true).wanted);
    using statistics = new LayerStatistics(device, inputs, true, forHessians, path(`sums-${part}`), refusal);
    using lack = lackWidth
      ? new CrossSums(device, lackWidth, (inputs[0] as Input).width, spare - forHessians, path(`lack-${part}`))
      : undefined;
    for (const batch of batches) {
      using _ = device.scope();
      await run(batch, { see: statistics.see, addLack: async (lacking, x) => lack?.add(lacking, x) });
      await device.finish();
    }
    const file = new LocalFile(await statistics.save(), 'sums');
    sums.push({
      hessians: await Promise.all(inputs.map((input) => hessiansIn(file, input))),
      lack: await lack?.save(),
    });
  }
  return sums;
}

/** The pull on a matrix whose inputs lack something: its weights times the sums of that lack. */
export async function pullThrough({ device, path }: Workshop, weights: View, lack: View, name: string): Promise<View> {
  using file = new FloatFile(path(name));
  for (const [top, rows] of runsOf(weights.rows, 2 * PANEL)) {
    using _ = device.scope();
    const [band, out] = [device.load(sliced(weights, top, rows)), device.allocate(rows, lack.columns)];
    for (const [first, depth] of runsOf(lack.rows, PANEL)) {
      using _ = device.scope();
      device.multiply(out, columnsIn(band, first, depth), turned(device.load(sliced(lack, first, depth))), {
        adds: first > 0,
      });
    }
    file.write(4 * top * lack.columns, await device.read(out));
  }
  return floatsAt(file.path, weights.rows, lack.columns);
}
