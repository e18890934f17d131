import { Kernels } from '../codecs/kernels.ts';
import type { InputFile } from '../io/input-file.ts';
import type { Checkpoint } from './checkpoint.ts';
import { RowReader } from './read-rows.ts';
import type { View } from './view.ts';

/** All of a small view's values, for a planner that needs them. */
export async function readFloats({ folder }: Checkpoint, view: View): Promise<Float32Array> {
  const kernels = new Kernels();
  const files = new Map(folder.opened.values().map((file) => [file.location, file]));
  const reader = new RowReader(kernels, async (location, offset, into) => {
    into.set(await (files.get(location) as InputFile).read(offset, into.length));
  });
  const out = kernels.allocate(view.rows * view.columns * 4);
  await reader.read(view, 0, view.rows, out);
  return kernels.floats(out, view.rows * view.columns).slice();
}
