import { z } from 'zod';
import { openCheckpoint } from '../checkpoint/open.ts';
import type { Folder } from '../io/folder.ts';
import { readJson } from '../io/text.ts';
import { modelError } from '../runtime/errors.ts';
import type { Context } from '../runtime/events.ts';
import { type Component, readComponent } from './component.ts';

/** The components of a diffusers pipeline that have weights. Schedulers and tokenizers are only side files. */
export async function readPipeline(folder: Folder, context: Context): Promise<Component[]> {
  const index = await readJson(folder.require('model_index.json'), z.record(z.string(), z.unknown()));
  const components: Component[] = [];
  for (const [name, entry] of Object.entries(index)) {
    if (!Array.isArray(entry) || typeof entry[1] !== 'string' || name.startsWith('_')) continue;
    const inner = folder.within(name);
    if (inner.names.length === 0)
      throw modelError(`model_index.json lists ${name}, but ${folder.label} has no such folder.`);
    if (/Scheduler|Tokenizer|Processor|FeatureExtractor|Guid(ance|er)/.test(entry[1])) continue;
    components.push(
      await readComponent(await openCheckpoint({ folder: inner, file: undefined, name }, context), `${name}/`, context),
    );
  }
  return components;
}
