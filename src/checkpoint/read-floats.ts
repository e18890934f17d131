import { Kernels } from '../codecs/kernels.ts';
import type { InputFile } from '../io/input-file.ts';
import { sizeOf, type View } from './view.ts';
import { ViewReader } from './view-reader.ts';

/** Some or all of a small view's values, for a planner that needs them. */
export async function readFloats(
  inputs: Iterable<InputFile>,
  view: View,
  start = 0,
  count = sizeOf(view),
): Promise<Float32Array> {
  const files = new Map(Iterator.from(inputs).map((file) => [file.location, file]));
  const reader = new ViewReader(new Kernels(), async (location, offset, into) => {
    into.set(await (files.get(location) as InputFile).read(offset, into.length));
  });
  return reader.kernels.floats(await reader.load(view, start, count), count).slice();
}
