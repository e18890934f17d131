import { sizeOf, type View } from '../checkpoint/view.ts';
import type { ViewReader } from '../checkpoint/view-reader.ts';
import type { Measures } from '../encoders/encoder.ts';
import type { Encoding } from '../encoders/index.ts';
import { dryEncoder } from './run-trial.ts';

/** Encodes a few rows in each of some ways, and writes nothing. */
export interface SampleTask {
  kind: 'sample';
  view: View;
  encodings: Encoding[];
  /** What a unit of squared error costs in each column. */
  columnCosts?: Float32Array | undefined;
}

/** Each encoder's own measures, and `cost`: the mean over the rows of what their errors cost. */
export async function runSample(reader: ViewReader, { view, encodings, columnCosts }: SampleTask): Promise<Measures[]> {
  const [{ kernels }, { rows, columns }] = [reader, view];
  const values = kernels.floats(await reader.load(view, 0, sizeOf(view)), sizeOf(view)).slice();
  const results: Measures[] = [];
  for (const encoding of encodings) {
    using _ = kernels.scope();
    const { encoder, walk } = await dryEncoder(reader, { kind: 'values', rows, columns, values }, encoding);
    let total = 0;
    for await (const strip of walk()) {
      const decoded = kernels.floats((await encoder.encode(strip)) as number, strip.rows * columns);
      for (let at = 0; columnCosts && at < decoded.length; at++)
        total +=
          (columnCosts[at % columns] as number) *
          ((values[strip.firstRow * columns + at] as number) - (decoded[at] as number)) ** 2;
    }
    results.push({ ...encoder.measures, cost: total / rows });
  }
  return results;
}
