// What a calibration's layer files become: llama.cpp's importance matrix, or a folder of Hessians.
import * as fs from 'node:fs';
import { join } from 'node:path';
import { FloatFile } from '../compute/float-file.ts';
import { layOutImatrix } from '../formats/imatrix.ts';
import { listOf } from '../runtime/errors.ts';
import { type Context, notify } from '../runtime/events.ts';
import { type Calibration, layerFileName } from './calibration.ts';
import { layOutStatistics } from './statistics.ts';
import type { Workspace } from './workspace.ts';

export const HESSIANS_INDEX = 'hessians.json';
export const HESSIANS_VERSION = 1;

/** Each input with the means to read its counts and sums. `pathOf` gives a layer's file. */
function* storedInputs({ layers, isFull }: Calibration, pathOf: (layer: number) => string) {
  for (const [layer, inputs] of layers.entries()) {
    using file = new FloatFile(pathOf(layer));
    const { offsets } = layOutStatistics(inputs, isFull);
    for (const [index, input] of inputs.entries()) {
      const read = (part: number, count: number) =>
        file.read(offsets[2 * index + part] as number, new Float32Array(count));
      yield { ...input, counts: read(1, input.experts), squares: () => read(0, input.experts * input.width) };
    }
  }
}

/** The experts that no token chose, by tensor. */
export function unreachedExperts(calibration: Calibration, pathOf: (layer: number) => string, context: Context) {
  const unreached = [...storedInputs(calibration, pathOf)].flatMap(({ tensors, counts }) => {
    const experts = [...counts.keys()].filter((expert) => counts[expert] === 0);
    return experts.length > 0 ? tensors.map((tensor) => ({ tensor, experts })) : [];
  });
  const named = unreached
    .filter(({ tensor }) => tensor.includes('down'))
    .map(({ tensor, experts }) => `${experts.length} in ${tensor.split('.ffn')[0]}`);
  if (named.length > 0)
    notify(
      context,
      `No token reached some experts (${listOf(named)}): their columns count equally. More text may reach them.`,
    );
  return unreached;
}

export const imatrixEntries = ({ layers }: Calibration) =>
  layers.flat().flatMap((input) => input.tensors.map((name) => ({ ...input, name })));

/** Writes it in the workspace, unless an earlier run did, and returns its path. */
export async function writeImatrix(calibration: Calibration, workspace: Workspace): Promise<string> {
  const path = workspace.path('imatrix.gguf');
  if (workspace.has('imatrix') && fs.existsSync(path)) return path;
  const { header, offsets, size } = layOutImatrix(imatrixEntries(calibration), calibration.about);
  using file = new FloatFile(path);
  fs.ftruncateSync(file.descriptor, size);
  file.write(0, header);
  for (const { tensors, counts, squares } of storedInputs(calibration, (layer) => workspace.path(layerFileName(layer))))
    for (const values of tensors.flatMap(() => [squares(), counts])) file.write(offsets.shift() as number, values);
  await workspace.mark('imatrix', [path]);
  return path;
}

/** Moves the layers' files into `folder`, and then their index. A run that died half way is finished. */
export function publishHessians(
  { network, layers, about }: Calibration,
  workspace: Workspace,
  folder: string,
): string[] {
  const inputs = layers.flatMap((own, layer) =>
    own.map(({ name, ...input }) => [name, { file: layerFileName(layer), ...input }]),
  );
  const index = {
    format: 'bitpress-hessians',
    version: HESSIANS_VERSION,
    model: network.name,
    ...about,
    inputs: Object.fromEntries(inputs),
  };
  fs.writeFileSync(workspace.path(HESSIANS_INDEX), `${JSON.stringify(index, null, 2)}\n`, { flush: true });
  fs.rmSync(join(folder, HESSIANS_INDEX), { force: true });
  const names = [...layers.keys().map(layerFileName), HESSIANS_INDEX];
  for (const name of names)
    if (fs.existsSync(workspace.path(name))) fs.renameSync(workspace.path(name), join(folder, name));
  return names.map((name) => join(folder, name));
}
