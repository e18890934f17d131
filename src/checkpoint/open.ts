import { findPlace } from '../io/place.ts';
import { listOf, modelError } from '../runtime/errors.ts';
import type { Context } from '../runtime/events.ts';
import type { Checkpoint } from './checkpoint.ts';
import { openGgufSet } from './gguf-checkpoint.ts';
import { completeSetOf, onlySet, shardSets } from './shard-sets.ts';

/** Opens a folder, a file (any shard stands for its set) or a Hub id, and checks every header. */
export async function openCheckpoint(
  source: string,
  context: Context,
  resources: AsyncDisposableStack,
): Promise<Checkpoint> {
  const place = await findPlace(source, context, resources);
  const { folder } = place;
  // A config or an index stands for its folder.
  const file = place.file && !/\.json$/i.test(place.file) ? folder.spelling(place.file) : undefined;
  if (file && !/\.(safetensors|bin|pth?)$/i.test(file)) return openGgufSet(folder, completeSetOf(folder, file));

  const sets = shardSets(folder, '.safetensors');
  if (file ? /\.safetensors$/i.test(file) : sets.length > 0) {
    const { openSafetensorsSet } = await import('./safetensors-checkpoint.ts');
    return openSafetensorsSet({ ...place, file }, sets, context);
  }
  const archives = file ? [file] : folder.names.filter((name) => /^(pytorch_model.*\.bin|.*\.pth?)$/i.test(name));
  if (archives.length > 0) {
    throw modelError(
      `${folder.label} holds PyTorch archives (${listOf(archives)}). Save the model as safetensors first.`,
    );
  }
  const ggufSets = shardSets(folder, '.gguf').filter(({ stem }) => !/mmproj|(^|[-._])imatrix$/i.test(stem));
  if (ggufSets.length > 0) return openGgufSet(folder, onlySet(folder, ggufSets));
  throw modelError(`${folder.label} holds no weights: expected model.safetensors, its shards, or a .gguf file.`);
}
