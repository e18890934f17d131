import type { Place } from '../io/place.ts';
import { modelError } from '../runtime/errors.ts';
import type { Context } from '../runtime/events.ts';
import type { Checkpoint } from './checkpoint.ts';
import { openGgufSet } from './gguf-checkpoint.ts';
import { completeSetOf, onlySet, shardSets } from './shard-sets.ts';

/** In order of preference. */
const EXTENSIONS = ['.safetensors', '.bin', '.pt', '.pth'];
/** Files with those extensions that hold no weights. */
const NOT_WEIGHTS = /^(training_args|optimizer|scheduler|rng_state|scaler|openvino|ggml)/i;

export const isPipeline = ({ folder, file }: Place) =>
  (!file || /\.json$/i.test(file)) && !!folder.spelling('model_index.json');

/** Opens the weights of a folder, or the set that one file belongs to, and checks every header. */
export async function openCheckpoint(place: Place, context: Context): Promise<Checkpoint> {
  const { folder } = place;
  // A config or an index stands for its folder.
  const file = place.file && !/\.json$/i.test(place.file) ? folder.spelling(place.file) : undefined;
  for (const extension of EXTENSIONS) {
    const sets = shardSets(folder, extension).filter(({ stem }) => !NOT_WEIGHTS.test(stem));
    if (file ? !file.toLowerCase().endsWith(extension) : sets.length === 0) continue;
    const { openIndexedSet } = await import('./indexed-checkpoint.ts');
    return openIndexedSet({ ...place, file }, sets, extension, context);
  }
  if (file) return openGgufSet(folder, completeSetOf(folder, file));
  const ggufSets = shardSets(folder, '.gguf').filter(({ stem }) => !/mmproj|(^|[-._])imatrix$/i.test(stem));
  if (ggufSets.length > 0) return openGgufSet(folder, onlySet(folder, ggufSets));
  throw modelError(
    `${folder.label} holds no weights: expected model.safetensors, pytorch_model.bin, their shards, or a .gguf file.`,
  );
}
