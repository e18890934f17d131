import type { Place } from '../io/place.ts';
import { modelError } from '../runtime/errors.ts';
import type { Context } from '../runtime/events.ts';
import type { Checkpoint } from './checkpoint.ts';
import { openGgufSet } from './gguf-checkpoint.ts';
import type { ShardSet } from './shard-sets.ts';
import { completeSetOf, onlySet, shardSets } from './shard-sets.ts';

/** In order of preference. */
const EXTENSIONS = ['.safetensors', '.bin', '.pt', '.pth'];
/** Files with those extensions that hold no weights. */
const NOT_WEIGHTS = /^(training_args|optimizer|scheduler|rng_state|scaler|openvino|ggml)/i;

export const isPipeline = ({ folder, file }: Place) =>
  (!file || /\.json$/i.test(file)) && !!folder.spelling('model_index.json');

/** A config or an index stands for its folder. */
const fileOf = ({ folder, file }: Place) => (file && !/\.json$/i.test(file) ? folder.spelling(file) : undefined);

function indexedSets(place: Place) {
  const file = fileOf(place);
  return EXTENSIONS.values()
    .map((extension) => ({
      extension,
      sets: shardSets(place.folder, extension).filter(({ stem }) => !NOT_WEIGHTS.test(stem)),
    }))
    .find(({ extension, sets }) => (file ? file.toLowerCase().endsWith(extension) : sets.length > 0));
}

/** The GGUF files that a place stands for; undefined if its weights are in another format. */
export function ggufSetOf(place: Place): ShardSet | undefined {
  const [{ folder }, file] = [place, fileOf(place)];
  if (indexedSets(place)) return undefined;
  if (file) return completeSetOf(folder, file);
  const sets = shardSets(folder, '.gguf').filter(({ stem }) => !/mmproj|(^|[-._])imatrix$/i.test(stem));
  if (sets.length > 0) return onlySet(folder, sets);
  throw modelError(
    `${folder.label} holds no weights: expected model.safetensors, pytorch_model.bin, their shards, or a .gguf file.`,
  );
}

/** Opens the weights of a folder, or the set that one file belongs to, and checks every header. */
export async function openCheckpoint(place: Place, context: Context): Promise<Checkpoint> {
  const found = indexedSets(place);
  if (!found) return openGgufSet(place.folder, ggufSetOf(place) as ShardSet);
  const { openIndexedSet } = await import('./indexed-checkpoint.ts');
  return openIndexedSet({ ...place, file: fileOf(place) }, found.sets, found.extension, context);
}
