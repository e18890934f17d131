// Safetensors and PyTorch checkpoints: shards that may come with an index.
import { z } from 'zod';
import { readSafetensors } from '../formats/safetensors.ts';
import type { Folder } from '../io/folder.ts';
import type { InputFile } from '../io/input-file.ts';
import type { Place } from '../io/place.ts';
import { readJson } from '../io/text.ts';
import { listOf, modelError } from '../runtime/errors.ts';
import { type Context, notify } from '../runtime/events.ts';
import { type Checkpoint, readShards, tensorsByName } from './checkpoint.ts';
import { completeSetOf, missingShards, onlySet, type ShardSet } from './shard-sets.ts';

const indexSchema = z.object({
  weight_map: z.record(z.string(), z.string()),
  metadata: z.object({ total_size: z.coerce.number().optional() }).optional().catch(undefined),
});
/** What transformers and diffusers call their weights. */
const STANDARD_STEMS = ['model', 'diffusion_pytorch_model', 'pytorch_model'];

const isStandard = ({ stem }: ShardSet) => STANDARD_STEMS.includes(stem.toLowerCase());

/** The set to use when no sound index chooses one. */
function setByName(folder: Folder, sets: ShardSet[]): ShardSet {
  const usable = sets.filter(({ stem }) => !/^(consolidated|adapter_model)/i.test(stem));
  if (usable.length === 0) {
    throw modelError(
      `${folder.label} has only ${listOf(sets.flatMap(({ names }) => names))}, which is a vendor's own layout or an ` +
        'adapter (see --lora). The transformers form is needed: config.json with model.safetensors or its numbered shards.',
    );
  }
  return onlySet(folder, usable.some(isStandard) ? usable.filter(isStandard) : usable);
}

export async function readTensorFile(file: InputFile) {
  return /\.safetensors$/i.test(file.name)
    ? readSafetensors(file)
    : (await import('../formats/pytorch/archive.ts')).readPytorch(file);
}

/** The index only chooses the files. What they hold is always taken from their own headers. */
export async function openIndexedSet(
  place: Place,
  sets: ShardSet[],
  extension: string,
  context: Context,
): Promise<Checkpoint> {
  const { folder, file } = place;
  const indexFile = STANDARD_STEMS.map((stem) => folder.find(`${stem}${extension}.index.json`)).find(Boolean);
  const { weight_map: weightMap = {}, metadata } = indexFile ? await readJson(indexFile, indexSchema) : {};
  const listed = [...new Set(Object.values(weightMap))].sort();
  const present = listed.flatMap((name) => folder.spelling(name) ?? []);
  const missing = listed.filter((name) => !folder.spelling(name));

  const followsIndex = present.length > 0 && (file === undefined || present.includes(file));
  const isIndexed = ({ names }: ShardSet) => names.some((name) => present.includes(name));
  // Some of the indexed shards alone are a cut download, unless a whole other set replaces them.
  if (
    followsIndex &&
    missing.length > 0 &&
    !sets.some((set) => isStandard(set) && set.missing.length === 0 && !isIndexed(set))
  ) {
    throw missingShards(folder, missing);
  }
  // An index that leaves out one of a numbered set does not hide it.
  let names = [...new Set([...present, ...sets.filter(isIndexed).flatMap((set) => set.names)])];
  if (!followsIndex || missing.length > 0) names = (file ? completeSetOf(folder, file) : setByName(folder, sets)).names;

  const tensors = tensorsByName((await readShards(folder, names, readTensorFile)).flat());
  const agrees = ([tensor, shard]: [string, string]) => tensors.get(tensor)?.file.name === folder.find(shard)?.name;
  const entries = Object.entries(weightMap);
  if (indexFile && !file && (missing.length > 0 || entries.length !== tensors.size || !entries.every(agrees))) {
    notify(
      context,
      `${indexFile.name} is stale: it does not match the files. Their own headers are used instead, and "bitpress repair" mends it.`,
    );
  }
  const used = new Set(names);
  const ignored = sets.flatMap((set) => set.names).filter((name) => !used.has(name));
  if (ignored.length > 0) notify(context, `Reading ${listOf(names, 2)}; ignoring ${listOf(ignored)}.`);
  const index =
    indexFile && (!file || followsIndex || isStandard(completeSetOf(folder, file)))
      ? { name: indexFile.name, shardOf: new Map(entries), totalSize: metadata?.total_size }
      : undefined;
  return { name: place.name, folder, tensors, files: names, index };
}
