// A model's size, types and errors, read back from its files.
import type { Checkpoint } from '../checkpoint/checkpoint.ts';
import { ownerOf } from '../checkpoint/names.ts';
import { openCheckpoint } from '../checkpoint/open.ts';
import { originsOf, type StoredView } from '../checkpoint/view.ts';
import { distances } from '../checks/distances.ts';
import { openPair } from '../checks/pairing.ts';
import { parseSdnqConfig, settingsFor } from '../formats/sdnq-config.ts';
import type { StoredTensor } from '../formats/stored-tensor.ts';
import { findPlace } from '../io/place.ts';
import type { Operation } from '../operations/operation.ts';
import type { TensorReport } from '../operations/quantize-result.ts';
import { BitpressError } from '../runtime/errors.ts';
import { notify } from '../runtime/events.ts';
import { sum } from '../runtime/sizes.ts';
import { type Component, readComponent } from '../sources/component.ts';

export interface StoredModel {
  /** Its file's name, or else its folder's or repo's. */
  name: string;
  /** Of the files that hold its weights. */
  bytes: number;
  tensors: TensorReport[];
}

/** What to call a packed weight's type. SDNQ has one for each module, and other methods one for the model. */
function packedTypes({ config, configLocation, modules }: Component): (name: string) => string {
  if (config.quip_params) return () => String(Object(config.quip_params).codebook);
  const settings = Object(config.quantization_config ?? Object(config.text_config).quantization_config);
  if (settings.quant_method !== 'sdnq')
    return () => [settings.quant_method ?? 'packed', settings.bits ?? []].flat().join('-');
  const recipe = parseSdnqConfig(settings, configLocation);
  return (name) => settingsFor(recipe, modules.spellingsOf(name)).weights_dtype;
}

/** Each weight, with the stored tensors that it is made of: itself, or its codes and scales. */
async function weightsOf(checkpoint: Checkpoint, operation: Operation) {
  const stored = [...checkpoint.tensors.values()];
  if (checkpoint.metadata) return stored.map((tensor) => ({ ...tensor, parts: [tensor] }));
  const component = await readComponent(checkpoint, '', { ...operation, emit() {} });
  const [byOwner, packedType] = [Map.groupBy(stored, ({ name }) => ownerOf(name)), packedTypes(component)];
  return [...component.weights.values()].map(({ name, shape, view }) => {
    const own = checkpoint.tensors.get(name);
    return own && originsOf(view).length === 1
      ? { name, shape, type: own.type, parts: [own] }
      : { name, shape, type: packedType(name), parts: byOwner.get(ownerOf(name)) ?? [] };
  });
}

/** Finds the tensor that a view's bytes lie in. */
function locator({ tensors }: Checkpoint): (origin: StoredView) => StoredTensor | undefined {
  const byStart = new Map(tensors.values().map((tensor) => [`${tensor.offset} ${tensor.file.location}`, tensor]));
  return ({ location, offset }) =>
    byStart.get(`${offset} ${location}`) ??
    tensors
      .values()
      .find(
        (tensor) =>
          tensor.file.location === location && tensor.offset < offset && offset < tensor.offset + tensor.bytes,
      );
}

export interface Comparison {
  against: string;
  threads: number;
}

/** By where the values lie and not by name, since a folder is compared with a GGUF original under GGUF's names. */
async function errorsOf(
  address: string,
  checkpoint: Checkpoint,
  { against, threads }: Comparison,
  operation: Operation,
) {
  const [errors, tensorAt] = [new Map<StoredTensor | undefined, number>(), locator(checkpoint)];
  try {
    const sides = await openPair(address, against, operation);
    for (const [{ view }, { error }] of await distances(...sides, threads, operation))
      for (const tensor of originsOf(view).map(tensorAt)) errors.set(tensor, Math.max(error, errors.get(tensor) ?? 0));
  } catch (error) {
    // The scores took long, and stand without the errors.
    if (!(error instanceof BitpressError && error.kind === 'model')) throw error;
    notify(operation, `The report shows no errors for ${address}. ${error.message}`);
  }
  return errors;
}

export async function readStoredModel(
  address: string,
  comparison: Comparison | undefined,
  operation: Operation,
): Promise<StoredModel> {
  const place = await findPlace(address, operation, operation.resources);
  const checkpoint = await openCheckpoint(place, operation);
  const errors = comparison && (await errorsOf(address, checkpoint, comparison, operation));
  return {
    name: place.file ?? place.name,
    bytes: sum(checkpoint.files, (name) => checkpoint.folder.require(name).size),
    tensors: (await weightsOf(checkpoint, operation)).map(({ name, shape, type, parts }) => ({
      name,
      shape,
      type,
      bytes: sum(parts, ({ bytes }) => bytes),
      error: parts.map((part) => errors?.get(part)).find((error) => error !== undefined),
    })),
  };
}
