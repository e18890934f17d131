// Hessians in files: a folder that `calibrate` wrote, or quip-sharp's.
import { z } from 'zod';
import { allFinite } from '../../compute/float-file.ts';
import { readPytorchDict } from '../../formats/pytorch/archive.ts';
import { readSafetensors } from '../../formats/safetensors.ts';
import type { StoredTensor } from '../../formats/stored-tensor.ts';
import type { Folder } from '../../io/folder.ts';
import type { InputFile } from '../../io/input-file.ts';
import { isStreamed } from '../../io/streamed-file.ts';
import { readJson } from '../../io/text.ts';
import { type PackedHessian, triangle } from '../../methods/hessian.ts';
import type { Input } from '../../models/forward/network.ts';
import { modelError } from '../../runtime/errors.ts';
import { range } from '../../runtime/sizes.ts';
import { HESSIANS_INDEX, HESSIANS_VERSION } from '../outputs.ts';

export interface SavedHessians {
  about: { dataset: string; chunks: number };
  /** By input: one for each expert. */
  byInput: Map<string, PackedHessian[]>;
}

const INDEX = z.object({
  format: z.literal('bitpress-hessians'),
  version: z.int(),
  dataset: z.string(),
  chunks: z.int().nonnegative(),
  inputs: z.record(z.string(), z.object({ file: z.string() })),
});

/** quip-sharp's name for the input of each of these tensors. */
const QUIP_NAMES = { attn_q: 'qkv', attn_qkv: 'qkv', attn_output: 'o', ffn_up: 'up', ffn_down: 'down' };

const inRanges = (file: InputFile) => (isStreamed(file) ? file.inRanges() : file);

/** Reads runs of a tensor that must hold `count` floats. */
function floatsOf(
  tensor: StoredTensor | undefined,
  count: number,
  file: InputFile,
  { name, width }: Input,
): PackedHessian['read'] {
  if (tensor?.type !== 'F32' || tensor.bytes !== 4 * count)
    throw modelError(
      `${file.location} has no F32 Hessian of width ${width} for ${name}. It was made for another model.`,
    );
  return async (start, length) => {
    const values = new Float32Array((await file.read(tensor.offset + 4 * start, 4 * length)).buffer);
    if (allFinite(values)) return values;
    throw modelError(`${file.location} holds NaN or infinity in the Hessian of ${name}. Compute it again.`);
  };
}

/** An input's Hessians in one layer's file. */
export async function hessiansIn(file: InputFile, input: Input): Promise<PackedHessian[]> {
  const { name, width, experts } = input;
  const tensors = new Map((await readSafetensors(file)).map((tensor) => [tensor.name, tensor]));
  const sums = floatsOf(tensors.get(`${name}.sums`), experts * triangle(width), file, input);
  const counts = await floatsOf(tensors.get(`${name}.counts`), experts, file, input)(0, experts);
  return range(experts).map((expert) => ({
    width,
    tokens: counts[expert] as number,
    read: (start, count) => sums(expert * triangle(width) + start, count),
  }));
}

async function quipHessian(file: InputFile, input: Input): Promise<PackedHessian> {
  const { tensors, fields } = await readPytorchDict(file);
  const [named, { width }] = [(wanted: string) => tensors.find(({ name }) => name === wanted), input];
  const read = floatsOf(named('flatH'), triangle(width), file, input);
  return {
    width,
    read,
    tokens: Number(fields.get('ct')) || 1,
    mean: await floatsOf(named('mu'), width, file, input)(0, width),
  };
}

/** Checks every header against the model's inputs. The sums stay in their files. A folder need not have the head's. */
export async function openHessians(
  folder: Folder,
  name: string,
  layers: Input[][],
  head: Input,
): Promise<SavedHessians> {
  const indexFile = folder.find(HESSIANS_INDEX);
  const index = indexFile && (await readJson(indexFile, INDEX));
  if (!index && !folder.spelling('0_qkv.pt'))
    throw modelError(
      `${folder.label} holds neither ${HESSIANS_INDEX} nor quip-sharp's 0_qkv.pt. Give a text file, or a folder that "bitpress calibrate" wrote.`,
    );
  if (index && index.version > HESSIANS_VERSION)
    throw modelError(
      `${indexFile.location} has version ${index.version}, and this bitpress reads up to ${HESSIANS_VERSION}. Update bitpress.`,
    );
  const byInput: SavedHessians['byInput'] = new Map();
  for (const [layer, inputs] of [...layers, index?.inputs[head.name] ? [head] : []].entries()) {
    for (const input of inputs) {
      const role = Object.entries(QUIP_NAMES).find(([part]) => input.name.endsWith(`.${part}.weight`))?.[1];
      const fileName = index ? index.inputs[input.name]?.file : role && `${layer}_${role}.pt`;
      if (!fileName)
        throw modelError(`${folder.label} has no Hessian for ${input.name}. It was made for another model.`);
      const file = inRanges(folder.require(fileName));
      byInput.set(input.name, index ? await hessiansIn(file, input) : [await quipHessian(file, input)]);
    }
  }
  return { byInput, about: index ?? { dataset: name, chunks: 0 } };
}
