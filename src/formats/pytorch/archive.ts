import { fromRandomAccessReaderPromise, RandomAccessReader } from 'yauzl';
import { byteLength } from '../../codecs/types.ts';
import type { InputFile } from '../../io/input-file.ts';
import { refuseLfsPointer } from '../../io/lfs-pointer.ts';
import { BitpressError, modelError } from '../../runtime/errors.ts';
import { MiB, product } from '../../runtime/sizes.ts';
import { Cursor } from '../cursor.ts';
import { type StoredTensor, wrongLength } from '../stored-tensor.ts';
import { PickledTensor, readPickles } from './pickle.ts';

/** A state dict's pickle has about 150 bytes for each tensor. */
const LARGEST_PICKLE = 32 * MiB;
const LARGEST_LEGACY_PICKLE = 4 * MiB;
/** The old format's first pickle, a number too wide for the pickle reader. */
const LEGACY_MAGIC_BYTES = 15;

/** A pickle's value, and where each of its storages lies in the file. */
interface Contents {
  root: unknown;
  storages: Map<string, { offset: number; bytes: number }>;
}

class RangeReader extends RandomAccessReader {
  readonly #file: InputFile;

  constructor(file: InputFile) {
    super();
    this.#file = file;
  }

  override read(
    buffer: Buffer,
    offset: number,
    length: number,
    position: number,
    done: (error: Error | null) => void,
  ): void {
    if (position + length > this.#file.size) done(new Error('an entry lies past the end of the file'));
    else
      this.#file
        .read(position, length)
        .then((bytes) => buffer.set(bytes, offset))
        .then(() => done(null), done);
  }
}

async function readZip(file: InputFile): Promise<Contents> {
  const zip = await fromRandomAccessReaderPromise(new RangeReader(file), file.size, { autoClose: false });
  const storages: Contents['storages'] = new Map();
  let root: unknown;
  for (const entry of await Array.fromAsync(zip.eachEntry())) {
    const [, isPickle, isByteOrder, key] = /^[^/]+\/(?:(data\.pkl)|(byteorder)|data\/(.+))$/.exec(entry.fileName) ?? [];
    if (!isPickle && !isByteOrder && !key) continue;
    if (entry.compressionMethod !== 0) throw new Error('its entries are compressed, which torch.save never does');
    const { fileDataStart: offset } = await zip.readLocalFileHeaderPromise(entry, { minimal: true });
    const bytes = entry.uncompressedSize;
    if (key) storages.set(key, { offset, bytes });
    else if (bytes > LARGEST_PICKLE) throw new Error('its pickle is above the limit of 32 MiB');
    else if (isPickle) [root] = readPickles(await file.read(offset, bytes), 1, file.location).values;
    else if (bytes !== 'little'.length) throw new Error('it was saved on a big-endian machine');
  }
  return { root, storages };
}

/** Before PyTorch 1.6: a magic number, a version, system facts, the value and its storages' keys, then each storage. */
async function readLegacy(file: InputFile): Promise<Contents> {
  const start = await file.read(0, Math.min(file.size, LARGEST_LEGACY_PICKLE));
  if (Buffer.from(start.subarray(0, 5)).toString('hex') !== '80028a0a6c') {
    // A bare pickle is looked at only so that the message can say what it would run.
    readPickles(start, 1, file.location);
    throw new Error('it is a pickle, but torch.save did not write it');
  }
  const { values, end, storageTypes } = readPickles(start.subarray(LEGACY_MAGIC_BYTES), 4, file.location);
  const [, , root, keys] = values;
  const storages: Contents['storages'] = new Map();
  let offset = LEGACY_MAGIC_BYTES + end;
  for (const key of keys as string[]) {
    if (offset + 8 > file.size) throw wrongLength(file, offset + 8);
    const bytes = byteLength(storageTypes.get(key) ?? 'U8', new Cursor(await file.read(offset, 8)).u64());
    storages.set(key, { offset: offset + 8, bytes });
    offset += 8 + bytes;
  }
  if (offset !== file.size) throw wrongLength(file, offset);
  return { root, storages };
}

function locate(name: string, tensor: PickledTensor, { storages }: Contents, file: InputFile): StoredTensor {
  const { shape, strides, type } = tensor;
  const storage = storages.get(tensor.storage);
  const [start, bytes] = [byteLength(type, tensor.offset), byteLength(type, product(shape))];
  const inRowOrder = shape.every((length, axis) => length === 1 || strides[axis] === product(shape.slice(axis + 1)));
  const isTransposed = !inRowOrder && shape.length === 2 && strides[0] === 1 && strides[1] === shape[0];
  if (!inRowOrder && !isTransposed && bytes > 0) {
    throw modelError(
      `${file.location}: tensor ${name} is a strided view. Save it again after calling contiguous() on it.`,
    );
  }
  if (!storage || start + bytes > storage.bytes)
    throw modelError(`${file.location}: the data of tensor ${name} is missing or cut short.`);
  return { name, type, shape: [...shape], file, offset: storage.offset + start, bytes, isTransposed };
}

/** The dict in a file written by torch.save, and the tensors in it, without running any of it. */
export async function readPytorchDict(
  file: InputFile,
): Promise<{ tensors: StoredTensor[]; fields: Map<unknown, unknown> }> {
  const start = await file.read(0, Math.min(file.size, 1024));
  refuseLfsPointer(file, start);
  const isZip = start[0] === 0x50 && start[1] === 0x4b;
  const contents = await (isZip ? readZip : readLegacy)(file).catch((error: Error) => {
    throw error instanceof BitpressError
      ? error
      : modelError(`${file.location} is cut short or is not a PyTorch file: ${error.message}`);
  });
  const { root } = contents;
  // Training checkpoints keep the weights beside the optimizer's state.
  const candidates = [
    root,
    ...['state_dict', 'model_state_dict', 'model', 'module'].map((key) => root instanceof Map && root.get(key)),
  ];
  const state = candidates.findLast(
    (value) => value instanceof Map && value.values().some((item) => item instanceof PickledTensor),
  );
  if (!(state instanceof Map)) throw modelError(`${file.location} holds no state dict of tensors.`);
  const tensors = [...state].flatMap(([name, value]) =>
    typeof name === 'string' && value instanceof PickledTensor ? locate(name, value, contents, file) : [],
  );
  return { tensors, fields: state };
}

export const readPytorch = async (file: InputFile) => (await readPytorchDict(file)).tensors;
