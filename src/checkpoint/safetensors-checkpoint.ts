import { z } from 'zod';
import { readSafetensors } from '../formats/safetensors.ts';
import type { Folder } from '../io/folder.ts';
import type { Place } from '../io/place.ts';
import { readJson } from '../io/text.ts';
import { listOf, modelError } from '../runtime/errors.ts';
import { type Context, notify } from '../runtime/events.ts';
import { type Checkpoint, readShards, tensorsByName } from './checkpoint.ts';
import { completeSetOf, missingShards, onlySet, type ShardSet } from './shard-sets.ts';

const INDEX = 'model.safetensors.index.json';
const indexSchema = z.object({ weight_map: z.record(z.string(), z.string()) });

/** The set to use when no sound index chooses one. */
function setByName(folder: Folder, sets: ShardSet[]): ShardSet {
  const usable = sets.filter(({ stem }) => !/^(consolidated|adapter_model)/i.test(stem));
  if (usable.length === 0) {
    throw modelError(
      `${folder.label} has only ${listOf(sets.flatMap(({ names }) => names))}, which is a vendor's own layout or an ` +
        'adapter. The transformers form is needed: config.json with model.safetensors or model-00001-of-0000N.safetensors.',
    );
  }
  const standard = usable.filter(({ stem }) => stem.toLowerCase() === 'model');
  return onlySet(folder, standard.length > 0 ? standard : usable);
}

/** The index only chooses the files. What they hold is always taken from their own headers. */
export async function openSafetensorsSet(place: Place, sets: ShardSet[], context: Context): Promise<Checkpoint> {
  const { folder, file } = place;
  const indexFile = folder.find(INDEX);
  const weightMap = indexFile ? (await readJson(indexFile, indexSchema)).weight_map : {};
  const listed = [...new Set(Object.values(weightMap))].sort();
  const present = listed.flatMap((name) => folder.spelling(name) ?? []);
  const missing = listed.filter((name) => !folder.spelling(name));

  const followsIndex = present.length > 0 && (file === undefined || present.includes(file));
  const standsIn = ({ names, missing }: ShardSet) =>
    missing.length === 0 && !names.some((name) => present.includes(name));
  // Some of the indexed shards alone are a cut download, unless a whole other set replaces them.
  if (followsIndex && missing.length > 0 && !sets.some((set) => set.stem === 'model' && standsIn(set))) {
    throw missingShards(folder, missing);
  }
  // An index that leaves out one of a numbered set does not hide it.
  const siblings = sets.filter((set) => set.names.some((name) => present.includes(name))).flatMap((set) => set.names);
  let names = [...new Set([...present, ...siblings])];
  if (!followsIndex || missing.length > 0) names = (file ? completeSetOf(folder, file) : setByName(folder, sets)).names;

  const tensors = tensorsByName((await readShards(folder, names, readSafetensors)).flat());
  const agrees = ([tensor, shard]: [string, string]) => tensors.get(tensor)?.file.name === folder.spelling(shard);
  const entries = Object.entries(weightMap);
  if (indexFile && !file && (missing.length > 0 || entries.length !== tensors.size || !entries.every(agrees))) {
    notify(context, `${indexFile.name} is stale: it does not match the files. Their own headers are used instead.`);
  }
  const used = new Set(names);
  const ignored = sets.flatMap((set) => set.names).filter((name) => !used.has(name));
  if (ignored.length > 0) notify(context, `Reading ${listOf(names, 2)}; ignoring ${listOf(ignored)}.`);
  return { name: place.name, folder, tensors };
}
