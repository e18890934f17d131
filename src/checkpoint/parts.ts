import type { Folder } from '../io/folder.ts';
import type { Place } from '../io/place.ts';
import { modelError } from '../runtime/errors.ts';
import { isPipeline } from './open.ts';

/** One checkpoint of a model. `path` is its folder within a pipeline, with a closing slash, or nothing. */
export interface Part extends Place {
  path: string;
}

/** A model's checkpoints: itself, or those components of a pipeline that have weights. */
export async function partsOf(place: Place): Promise<Part[]> {
  if (!isPipeline(place)) return [{ ...place, path: '' }];
  const { readFields } = await import('../io/text.ts');
  return Object.entries(await readFields(place.folder.require('model_index.json'))).flatMap(([name, entry]) => {
    if (!Array.isArray(entry) || typeof entry[1] !== 'string' || name.startsWith('_')) return [];
    const folder: Folder = place.folder.within(name);
    if (folder.names.length === 0)
      throw modelError(`model_index.json lists ${name}, but ${place.folder.label} has no such folder.`);
    return /Scheduler|Tokenizer|Processor|FeatureExtractor|Guid(ance|er)/.test(entry[1])
      ? []
      : { folder, file: undefined, name, path: `${name}/` };
  });
}
