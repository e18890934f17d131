import type { Checkpoint } from '../checkpoint/checkpoint.ts';
import { isPipeline, openCheckpoint } from '../checkpoint/open.ts';
import { partsOf } from '../checkpoint/parts.ts';
import type { Folder } from '../io/folder.ts';
import type { InputFile } from '../io/input-file.ts';
import { findPlace, type Place } from '../io/place.ts';
import { usageError } from '../runtime/errors.ts';
import type { Context } from '../runtime/events.ts';
import type { Component } from './component.ts';

/** What a job reads: a GGUF model, or transformers or diffusers models with their weights decoded and merged. */
export interface Source {
  name: string;
  folder: Folder;
  /** The checkpoint itself, if it is GGUF. */
  gguf?: Checkpoint;
  components: Component[];
  isPipeline: boolean;
  /** Every file opened so far. */
  inputs(): InputFile[];
  /** Counts another file among the inputs. */
  include(file: InputFile): InputFile;
}

/** The code for configs and quantized formats is loaded only for a source that needs it. */
export async function openSource(
  address: string,
  lora: string | undefined,
  context: Context,
  resources: AsyncDisposableStack,
): Promise<Source> {
  const place = await findPlace(address, context, resources);
  const adapter = lora === undefined ? undefined : (await findPlace(lora, context, resources)).folder;
  return sourceAt(place, adapter, context);
}

export async function sourceAt(place: Place, adapter: Folder | undefined, context: Context): Promise<Source> {
  const { folder } = place;
  const others: InputFile[] = [];
  const files = {
    inputs: () => [...folder.opened.values(), ...(adapter?.opened.values() ?? []), ...others],
    include(file: InputFile) {
      others.push(file);
      return file;
    },
  };
  if (isPipeline(place)) {
    if (adapter)
      throw usageError(
        '--lora takes one model, not a pipeline. Give the folder of the component that the adapter is for.',
      );
    const { readComponent } = await import('./component.ts');
    const components: Component[] = [];
    for (const part of await partsOf(place))
      components.push(await readComponent(await openCheckpoint(part, context), part.path, context));
    return { name: place.name, folder, components, isPipeline: true, ...files };
  }
  const checkpoint = await openCheckpoint(place, context);
  const source = { name: checkpoint.name, folder, components: [], isPipeline: false, ...files };
  if (checkpoint.metadata) {
    if (adapter)
      throw usageError(
        '--lora needs a transformers checkpoint as its base. Convert the GGUF file with --to hf:bf16 first.',
      );
    return { ...source, gguf: checkpoint };
  }
  const component = await (await import('./component.ts')).readComponent(checkpoint, '', context);
  if (adapter) await (await import('./lora.ts')).mergeLora(component, adapter);
  return { ...source, components: [component] };
}
