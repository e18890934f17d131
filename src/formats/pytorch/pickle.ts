// The pickle inside a PyTorch file, read as data. The few names that a state dict uses are stood in for
// here, and any other name stops the read: nothing from the file is ever run.
import pickle from 'pickleparser';
import type { TypeName } from '../../codecs/types.ts';
import { BitpressError, modelError } from '../../runtime/errors.ts';

const DTYPES = new Map<string, TypeName>([
  ['DoubleStorage', 'F64'],
  ['FloatStorage', 'F32'],
  ['HalfStorage', 'F16'],
  ['BFloat16Storage', 'BF16'],
  ['LongStorage', 'I64'],
  ['IntStorage', 'I32'],
  ['ShortStorage', 'I16'],
  ['CharStorage', 'I8'],
  ['ByteStorage', 'U8'],
  ['UntypedStorage', 'U8'],
  ['BoolStorage', 'BOOL'],
  ['float8_e4m3fn', 'F8_E4M3'],
  ['float8_e5m2', 'F8_E5M2'],
]);

const isType = (value: unknown): value is TypeName => DTYPES.values().some((type) => type === value);
const isCounts = (list: unknown): list is number[] =>
  Array.isArray(list) && list.every((count) => Number.isSafeInteger(count) && count >= 0);

/** Frozen, as is all that a pickle is handed, because it can go on to set any field of what it has built. */
export class PickledTensor {
  readonly storage: string;
  readonly type: TypeName;
  /** In items, as are the strides. */
  readonly offset: number;
  readonly shape: readonly number[];
  readonly strides: readonly number[];

  constructor(
    storage: { key: unknown; type: unknown },
    offset: number,
    shape: unknown,
    strides: unknown,
    type = storage.type,
  ) {
    if (
      typeof storage.key !== 'string' ||
      !isType(type) ||
      !isCounts([offset]) ||
      !isCounts(shape) ||
      !isCounts(strides)
    ) {
      throw new Error('a tensor is malformed');
    }
    this.storage = storage.key;
    this.type = type;
    this.offset = offset;
    this.shape = Object.freeze([...shape]);
    this.strides = Object.freeze([...strides]);
    Object.freeze(this);
  }
}

const FUNCTIONS: Record<string, (...args: never[]) => unknown> = {
  'collections.OrderedDict': (pairs: [unknown, unknown][] = []) => new Map(pairs),
  'torch._utils._rebuild_tensor_v2': (storage, offset, shape, strides) =>
    new PickledTensor(storage, offset, shape, strides),
  'torch._utils._rebuild_tensor_v3': (storage, offset, shape, strides, _gradient, _hooks, type) =>
    new PickledTensor(storage, offset, shape, strides, type),
  'torch._utils._rebuild_parameter': (tensor) => tensor,
};
for (const stub of Object.values(FUNCTIONS)) Object.freeze(stub);

function resolveName(module: string, name: string, location: string): unknown {
  const known = /^torch(\.storage)?$/.test(module) ? DTYPES.get(name) : FUNCTIONS[`${module}.${name}`];
  if (known) return known;
  throw modelError(
    `${location} asks to run ${`${module}.${name}`.slice(0, 80)}, which is no part of a plain state dict. ` +
      'Nothing in it was run. If you trust it, load it in PyTorch and save its state dict as safetensors.',
  );
}

/** Reads `count` pickles that follow each other, and tells where they end and the type of each storage they name. */
export function readPickles(bytes: Uint8Array, count: number, location: string) {
  const storageTypes = new Map<unknown, TypeName>();
  const parser = new pickle.Parser({
    unpicklingTypeOfDictionary: 'Map',
    nameResolver: { resolve: (module, name) => resolveName(module, name, location) as never },
    persistentResolver: {
      resolve(id) {
        const [label, type, key] = id as unknown as unknown[];
        if (label !== 'storage' || !isType(type)) throw new Error('a storage is malformed');
        storageTypes.set(key, type);
        return Object.freeze({ key, type });
      },
    },
  });
  const reader = new pickle.BufferReader(bytes);
  try {
    const values = Array.from({ length: count }, () => parser.read<unknown>(reader));
    return { values, end: reader.position, storageTypes };
  } catch (error) {
    if (error instanceof BitpressError) throw error;
    throw modelError(`${location} is damaged or is not a PyTorch file: ${(error as Error).message}`);
  }
}
