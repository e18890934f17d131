// Models whose tensors keep their very bytes, whatever else changes around them.
import { join } from 'node:path';
import type { Checkpoint } from '../../checkpoint/checkpoint.ts';
import { bytesView } from '../../checkpoint/view.ts';
import { asBlocks } from '../../encoders/index.ts';
import type { OutputPlan, Place } from '../../engine/plan.ts';
import type { GgufMetadata } from '../../formats/gguf/values.ts';
import type { StoredTensor } from '../../formats/stored-tensor.ts';
import { listOf, usageError } from '../../runtime/errors.ts';
import { plainWeight } from '../../sources/weight.ts';
import { sideFilesOf } from '../folder/model-folder.ts';
import { folderPlan, plainTensor } from '../folder/plan.ts';
import { type FolderTensor, layOutShards, wholeFile } from '../folder/shards.ts';
import { LAYOUT_KEYS } from '../gguf/source.ts';
import { layOutFiles } from '../gguf/splits.ts';

export interface Bundle {
  /** Under the names that they are to have. */
  tensors: StoredTensor[];
  /** Present for GGUF. */
  metadata?: GgufMetadata | undefined;
  /** For safetensors: the config and all else beside the weights, by path; and the header's own metadata. */
  sideFiles: Map<string, Uint8Array>;
  notes?: Record<string, string> | undefined;
}

export async function bundleOf(
  { tensors, metadata, folder }: Checkpoint,
  keeps = (_sideFile: string) => true,
): Promise<Bundle> {
  const all = [...tensors.values()];
  if (metadata)
    return {
      tensors: all,
      metadata: new Map([...metadata].filter(([key]) => !LAYOUT_KEYS.test(key))),
      sideFiles: new Map(),
    };
  // Without a config, what lies beside the file need have nothing to do with it.
  const isModel = ['config.json', 'adapter_config.json'].some((name) => folder.spelling(name));
  return {
    tensors: all,
    sideFiles: isModel ? await sideFilesOf(folder, false, keeps) : new Map(),
    notes: all[0]?.notes,
  };
}

export function copyOf(tensor: StoredTensor): FolderTensor {
  const { name, type, shape, originalShape } = tensor;
  if (tensor.isTransposed) return plainTensor(plainWeight(tensor, 'F32'), type);
  const view = bytesView(tensor);
  return {
    name,
    shape: originalShape ?? shape,
    view,
    encoding: asBlocks(view, 'U8'),
    arrays: [{ name, type, shape }],
    hidesShape: !!originalShape,
  };
}

/** A size limit for each file, or the source's own files. */
export type Division = number | 'as they are';

const byFile = (tensors: StoredTensor[]) => [...Map.groupBy(tensors, ({ file }) => file).values()];

function planGgufCopy(tensors: StoredTensor[], metadata: GgufMetadata, path: string, division: Division): OutputPlan {
  const tooLong = tensors.filter(({ name }) => Buffer.byteLength(name) > 63).map(({ name }) => name);
  if (tooLong.length > 0)
    throw usageError(`llama.cpp takes names of at most 63 bytes, and these are longer: ${listOf(tooLong, 3)}.`);
  const parts = division === 'as they are' ? byFile(tensors) : undefined;
  const ordered = parts?.flat() ?? tensors;
  const { files, places } = layOutFiles(path, metadata, ordered, parts ?? (division as number));
  const planned = ordered.map((tensor, index) => ({ ...copyOf(tensor), places: [places[index] as Place] }));
  return { target: 'GGUF', path, isFolder: false, files, obsolete: [], tensors: planned };
}

export const isSafetensorsPath = (path: string) => /\.safetensors$/i.test(path);

/** What transformers, diffusers and PEFT each look for. */
function stemOf({ tensors }: Bundle): string {
  return /^(diffusion_pytorch_model|adapter_model)/i.exec(tensors[0]?.file.name ?? '')?.[0].toLowerCase() ?? 'model';
}

/** `path` is a GGUF file, a safetensors file, or else a folder that gets the side files too. */
export function planCopy(bundle: Bundle, path: string, division: Division): OutputPlan {
  const { tensors, metadata, sideFiles, notes } = bundle;
  const twice = [...Map.groupBy(tensors, ({ name }) => name)].find(([, same]) => same.length > 1);
  if (twice) throw usageError(`Two tensors would be named ${twice[0]}.`);
  if (metadata ? isSafetensorsPath(path) : /\.gguf$/i.test(path))
    throw usageError(
      `${path} is not in the source's format, and this command only copies. "bitpress quantize" converts.`,
    );
  if (metadata) return planGgufCopy(tensors, metadata, path, division);

  const split = division === 'as they are' ? byFile(tensors).map((members) => members.map(copyOf)) : division;
  const layOut = (stem: string, firstFile: number) =>
    layOutShards(stem, typeof split === 'number' ? tensors.map(copyOf) : [], split, firstFile, notes);
  if (isSafetensorsPath(path))
    return { target: 'safetensors', path, isFolder: false, obsolete: [], ...layOut(path.replace(/\.\w+$/, ''), 0) };
  const files = [...sideFiles]
    .sort(([a], [b]) => Number(b === 'config.json') - Number(a === 'config.json'))
    .map(([name, bytes]) => wholeFile(join(path, name), bytes));
  const shards = layOut(join(path, stemOf(bundle)), files.length);
  return folderPlan('safetensors', path, [path], [...files, ...shards.files], shards.tensors);
}
