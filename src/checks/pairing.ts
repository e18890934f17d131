// Two models' tensors side by side, whatever their formats.
import type { Checkpoint } from '../checkpoint/checkpoint.ts';
import { openCheckpoint } from '../checkpoint/open.ts';
import { partsOf } from '../checkpoint/parts.ts';
import { bytesView, derived, type View } from '../checkpoint/view.ts';
import { unsigned } from '../codecs/numbers.ts';
import { hasKernels } from '../codecs/types.ts';
import { decodeValue, stringAt } from '../formats/gguf/values.ts';
import type { StoredTensor } from '../formats/stored-tensor.ts';
import type { InputFile } from '../io/input-file.ts';
import { findPlace } from '../io/place.ts';
import { isFoldKey, withFolds } from '../models/folds.ts';
import type { Operation } from '../operations/operation.ts';
import { readComponent } from '../sources/component.ts';
import { openSource } from '../sources/source.ts';
import { isFloat8, numbersOf } from '../sources/weight.ts';
import { FEEDBACK_KEY } from '../targets/gguf/importance.ts';
import { ggufSourceOf } from '../targets/gguf/source.ts';

export interface Comparable {
  name: string;
  shape: number[];
  /** Its values; or, in a type that has no decoder, its bytes. */
  view: View;
  /** A stored type's name, or `packed`. */
  type: string;
  isOpaque?: boolean;
}

export interface Side {
  /** By a name that the other side's tensor has too. */
  tensors: Map<string, Comparable>;
  metadata: Map<string, unknown>;
  inputs: InputFile[];
  /** It says that it was rounded with error feedback. */
  hasFeedback: boolean;
}

function comparable(tensor: StoredTensor): Comparable {
  const { name, shape, type } = tensor;
  if (hasKernels(type) || isFloat8(type)) return { name, shape, type, view: numbersOf(tensor) };
  return {
    name,
    shape,
    type,
    isOpaque: true,
    view: derived('codes', bytesView(tensor), { packing: { order: 'stream', bits: 8 }, format: unsigned(8) }),
  };
}

function* flattened(value: unknown, key: string): Generator<[string, unknown]> {
  if (!(value instanceof Object) || Array.isArray(value)) yield [key, value];
  else for (const [inner, item] of Object.entries(value)) yield* flattened(item, `${key}${key && '.'}${inner}`);
}

const decoded = (metadata: NonNullable<Checkpoint['metadata']>) =>
  new Map([...metadata].map(([key, value]) => [key, decodeValue(value)]));

/** Releases of transformers, and classes with and without a head, nest the same tensors differently. */
const NESTING =
  /(?<=^|\/)((model|transformer|language_model|text_model|bert|vit)\.)+|(?<=(vision_tower|vision_model)\.)vision_model\./g;

async function openSide(address: string, operation: Operation) {
  const place = await findPlace(address, operation, operation.resources);
  const [listed, metadata]: [Comparable[], Side['metadata']] = [[], new Map()];
  let gguf: Checkpoint | undefined;
  for (const part of await partsOf(place)) {
    const checkpoint = await openCheckpoint(part, operation);
    gguf = checkpoint.metadata && checkpoint;
    const component =
      !gguf && part.folder.spelling('config.json')
        ? await readComponent(checkpoint, part.path, { ...operation, emit() {} })
        : undefined;
    for (const [key, value] of checkpoint.metadata
      ? decoded(checkpoint.metadata)
      : flattened(component?.config ?? {}, ''))
      metadata.set(part.path + key, value);
    for (const { name, shape } of (component?.weights ?? checkpoint.tensors).values()) {
      const [stored, weight] = [checkpoint.tensors.get(name), component?.weights.get(name)];
      const isPacked = weight && weight.view.kind !== 'stored' && !stored?.isTransposed;
      listed.push({
        ...(isPacked ? { shape, view: weight.view, type: 'packed' } : comparable(stored as StoredTensor)),
        name: part.path + name,
      });
    }
  }
  const bare = new Map(listed.map((tensor) => [tensor.name.replace(NESTING, ''), tensor]));
  const tensors = bare.size === listed.length ? bare : new Map(listed.map((tensor) => [tensor.name, tensor]));
  return {
    tensors,
    metadata,
    inputs: [...place.folder.opened.values()],
    gguf,
    hasFeedback: metadata.has(FEEDBACK_KEY),
  };
}

/** A checkpoint with the names and the order of values that it has as `gguf`: as its text model, or as its projector. */
async function asGguf(address: string, gguf: Checkpoint, operation: Operation): Promise<Side> {
  const quiet = { ...operation, emit() {} };
  const isProjector = stringAt(gguf.metadata ?? new Map(), 'general.architecture') === 'clip';
  const source = await openSource(address, undefined, quiet, operation.resources);
  const model = await ggufSourceOf(source, { mmproj: isProjector, withoutTokenizer: true }, quiet);
  const { tensors, metadata } = model.projector ?? model;
  return {
    tensors: new Map(tensors.map(({ name, shape, view, floatType }) => [name, { name, shape, view, type: floatType }])),
    metadata: decoded(metadata),
    inputs: source.inputs(),
    hasFeedback: false,
  };
}

/** Gives a side the scales that were folded into the other, so that their values can be compared. */
function withFoldsOf(other: Checkpoint | undefined, side: Side): Side {
  const folds = new Map([...(other?.metadata ?? [])].filter(([key]) => isFoldKey(key)));
  if (folds.size === 0 || side.metadata.keys().some(isFoldKey)) return side;
  return {
    ...side,
    tensors: new Map(
      [...side.tensors].map(([key, tensor]) => [key, tensor.isOpaque ? tensor : withFolds(tensor, folds)]),
    ),
  };
}

export async function openPair(first: string, second: string, operation: Operation): Promise<[Side, Side]> {
  const [a, b] = [await openSide(first, operation), await openSide(second, operation)];
  const gguf = a.gguf ?? b.gguf;
  if (!gguf || (a.gguf && b.gguf)) return [withFoldsOf(b.gguf, a), withFoldsOf(a.gguf, b)];
  const converted = withFoldsOf(gguf, await asGguf(a.gguf ? second : first, gguf, operation));
  // Across formats, only the keys that both have can be held against each other.
  const own = a.gguf ? a : b;
  for (const { metadata } of [own, converted])
    for (const key of metadata.keys()) if (!own.metadata.has(key) || !converted.metadata.has(key)) metadata.delete(key);
  return a.gguf ? [a, converted] : [converted, b];
}
