import type { Checkpoint } from '../checkpoint/checkpoint.ts';
import { openCheckpoint } from '../checkpoint/open.ts';
import type { Place } from '../io/place.ts';
import { outlineTokenizer } from '../models/tokenizers/outline.ts';
import type { Context } from '../runtime/events.ts';
import { type Limits, threadsWithin } from '../runtime/memory.ts';
import { MiB } from '../runtime/sizes.ts';
import type { Component } from '../sources/component.ts';
import { type Fault, orFaults } from './fault.ts';
import { indexFaults, layerFaults, normFaults, prefixFaults, vocabularyFaults, withRightPrefix } from './structure.ts';
import { valueFaults } from './values.ts';

/** What a pass that only reads holds: a tokenizer and a download once, and a tile of two models in each thread. */
export const readingThreads = (limits: Limits) => threadsWithin(limits, { sharedBytes: 64 * MiB, tileBytes: 32 * MiB });

export interface Examination {
  faults: Fault[];
  /** Undefined if its files cannot be read. */
  checkpoint?: Checkpoint;
  /** Its config and decoded weights, if it has them, as they are once wrong prefixes are mended. */
  component?: Component | undefined;
}

export function withRightPrefixes(checkpoint: Checkpoint): Checkpoint {
  const renamed = [...checkpoint.tensors.values()].map((tensor) => ({ ...tensor, name: withRightPrefix(tensor.name) }));
  const tensors = new Map(renamed.map((tensor) => [tensor.name, tensor]));
  return tensors.size === renamed.length ? { ...checkpoint, tensors } : checkpoint;
}

async function examineConfig(checkpoint: Checkpoint, faults: Fault[], quiet: Context): Promise<Component | undefined> {
  const file = checkpoint.folder.find('config.json');
  if (!file) return undefined;
  const [{ readComponent }, { sdnqFaults }, { readFields }] = await Promise.all([
    import('../sources/component.ts'),
    import('./sdnq.ts'),
    import('../io/text.ts'),
  ]);
  const config = await orFaults('file', faults, () => readFields(file));
  if (!config) return undefined;
  const mended = withRightPrefixes(checkpoint);
  const { isDecodable } = await import('../sources/dequantize.ts');
  if (!isDecodable(config)) return undefined;
  const component = await orFaults('quantization', faults, () => readComponent(mended, '', quiet));
  if (component) faults.push(...sdnqFaults(config, file.location, mended.tensors, component.weights));
  return component;
}

/** Every fault of one checkpoint. Without `threads`, only those that its headers and side files show. */
export async function examine(
  place: Place,
  threads: number | undefined,
  context: Context,
  open = openCheckpoint,
): Promise<Examination> {
  const faults: Fault[] = [];
  // What opening would give notice of is a fault here.
  const quiet = { signal: context.signal, emit() {} };
  const checkpoint = await orFaults('file', faults, () => open(place, quiet));
  if (!checkpoint) return { faults };
  const { metadata, tensors, folder } = checkpoint;
  faults.push(
    ...(metadata ? layerFaults(checkpoint) : [...indexFaults(checkpoint), ...prefixFaults(checkpoint)]),
    ...normFaults(checkpoint),
  );
  const component = metadata ? undefined : await examineConfig(checkpoint, faults, quiet);
  const tokenizer = await orFaults('file', faults, () => outlineTokenizer(checkpoint));
  const { text_config: text, is_encoder_decoder: hasTwo, vocab_size: promised } = component?.config ?? {};
  // Where a model has several vocabularies, nothing tells which table is whose.
  const tables = metadata || !hasTwo ? (component?.weights ?? tensors).values() : [];
  faults.push(...vocabularyFaults(tables, tokenizer, text ? Object(text).vocab_size : promised, !!metadata));
  if (threads) {
    const settings = { inputs: [...folder.opened.values()], threads };
    faults.push(
      ...(await valueFaults(tensors.values(), { tokenizer, weights: component?.weights }, settings, context)),
    );
  }
  return { faults, checkpoint, component };
}
