import { modelError } from '../../runtime/errors.ts';
import { Cursor } from '../cursor.ts';

/** A metadata value as the file holds it. It is decoded only on request, so it passes through unchanged. */
export interface GgufValue {
  type: number;
  bytes: Uint8Array;
}

export type GgufMetadata = Map<string, GgufValue>;

const ValueType = { i8: 1, u16: 2, u32: 4, i32: 5, f32: 6, bool: 7, string: 8, array: 9 } as const;

/** How DataView names each fixed-size type, by its number. 7 is a boolean in a byte. */
const SCALAR_NAMES = [
  'Uint8',
  'Int8',
  'Uint16',
  'Int16',
  'Uint32',
  'Int32',
  'Float32',
  'Uint8',
  undefined,
  undefined,
  'BigUint64',
  'BigInt64',
  'Float64',
] as const;

const viewOf = ({ buffer, byteOffset, length }: Uint8Array) => new DataView(buffer, byteOffset, length);

/** Width, reader and writer of each. */
const SCALARS = SCALAR_NAMES.map((name, type) => {
  if (!name) return undefined;
  const read = (view: DataView, at: number) => {
    const value = Number(view[`get${name}`](at, true));
    return type === ValueType.bool ? value !== 0 : value;
  };
  const write = (view: DataView, at: number, value: number) =>
    view[`set${name}`](at, (name.startsWith('Big') ? BigInt(Math.trunc(value)) : value) as never, true);
  return [Number(name.replace(/\D+/, '')) / 8, read, write] as const;
});

const bytesOf = (array: ArrayBufferView) => new Uint8Array(array.buffer, array.byteOffset, array.byteLength);
export const u32Bytes = (...values: number[]) => bytesOf(Uint32Array.from(values));
export const u64Bytes = (...values: number[]) => bytesOf(BigUint64Array.from(values, BigInt));

const ROOM_FOR_LENGTH = '\0'.repeat(8);

/** Strings one after another, each behind its length. They are encoded at once, since a call for each is slow. */
export function stringBytes(texts: readonly string[]): Uint8Array {
  const bytes = Buffer.from(['', ...texts].join(ROOM_FOR_LENGTH));
  let at = 0;
  for (const text of texts) {
    const length = Buffer.byteLength(text);
    bytes.writeUInt32LE(length, at);
    at += ROOM_FOR_LENGTH.length + length;
  }
  return bytes;
}

function array(itemType: number, count: number, items: Uint8Array): GgufValue {
  return { type: ValueType.array, bytes: Buffer.concat([u32Bytes(itemType), u64Bytes(count), items]) };
}

/** llama.cpp checks the type of each key strictly, so there is one constructor for each. */
export const gguf = {
  u16: (value: number): GgufValue => ({ type: ValueType.u16, bytes: bytesOf(Uint16Array.of(value)) }),
  u32: (value: number): GgufValue => ({ type: ValueType.u32, bytes: u32Bytes(value) }),
  i32: (value: number): GgufValue => ({ type: ValueType.i32, bytes: bytesOf(Int32Array.of(value)) }),
  f32: (value: number): GgufValue => ({ type: ValueType.f32, bytes: bytesOf(Float32Array.of(value)) }),
  bool: (value: boolean): GgufValue => ({ type: ValueType.bool, bytes: Uint8Array.of(Number(value)) }),
  string: (value: string): GgufValue => ({ type: ValueType.string, bytes: stringBytes([value]) }),
  strings: (values: readonly string[]) => array(ValueType.string, values.length, stringBytes(values)),
  i8s: (values: Int8Array) => array(ValueType.i8, values.length, bytesOf(values)),
  i32s: (values: readonly number[]) => array(ValueType.i32, values.length, bytesOf(Int32Array.from(values))),
  bools: (values: readonly boolean[]) => array(ValueType.bool, values.length, Uint8Array.from(values, Number)),
  f32s: (values: readonly number[]) => array(ValueType.f32, values.length, bytesOf(Float32Array.from(values))),
};

function scalarOf(type: number, subject: string) {
  const scalar = SCALARS[type];
  if (!scalar) throw modelError(`${subject} has the unknown value type ${type}. The file is damaged.`);
  return scalar;
}

/** Takes the next value off the cursor without decoding it. */
export function takeValue(cursor: Cursor, subject: string): GgufValue {
  const type = cursor.u32();
  const start = cursor.at;
  const itemType = type === ValueType.array ? cursor.u32() : type;
  const count = type === ValueType.array ? cursor.u64() : 1;
  if (itemType === ValueType.string) for (let item = 0; item < count; item++) cursor.skip(cursor.u64());
  else cursor.skip(count * scalarOf(itemType, subject)[0]);
  return { type, bytes: cursor.bytes.subarray(start, cursor.at) };
}

/** Of an array of `count` numbers or booleans, those at the `kept` places. Any other value is returned as it is. */
export function keepItems(value: GgufValue, count: number, kept: readonly number[]): GgufValue {
  if (value.type !== ValueType.array) return value;
  const cursor = new Cursor(value.bytes);
  const itemType = cursor.u32();
  const [width] = SCALARS[itemType] ?? [];
  if (!width || cursor.u64() !== count) return value;
  const itemAt = (index: number) => value.bytes.subarray(cursor.at + index * width, cursor.at + (index + 1) * width);
  return array(itemType, kept.length, Buffer.concat(kept.map(itemAt)));
}

export const arrayLength = ({ type, bytes }: GgufValue) =>
  type === ValueType.array ? Number(viewOf(bytes).getBigUint64(4, true)) : 0;

/** A value in the type of `model`, or undefined if that type cannot hold it. */
export function valueLike(model: GgufValue, value: unknown): GgufValue | undefined {
  const isList = model.type === ValueType.array;
  const [itemType, items] = [isList ? viewOf(model.bytes).getUint32(0, true) : model.type, [value].flat()];
  const wrapped = (bytes: Uint8Array) => (isList ? array(itemType, items.length, bytes) : { type: itemType, bytes });
  if (isList !== Array.isArray(value)) return undefined;
  if (itemType === ValueType.string)
    return items.every((item) => typeof item === 'string') ? wrapped(stringBytes(items)) : undefined;
  const [width, read, write] = scalarOf(itemType, 'A value');
  const bytes = new Uint8Array(width * items.length);
  const isFloat = SCALAR_NAMES[itemType]?.startsWith('Float');
  const fits = items.every((item, at) => {
    if (typeof item !== 'number' && typeof item !== 'boolean') return false;
    write(viewOf(bytes), at * width, Number(item));
    return isFloat ? typeof item === 'number' : read(viewOf(bytes), at * width) === item;
  });
  return fits ? wrapped(bytes) : undefined;
}

export type Decoded = number | boolean | string;

export function decodeValue({ type, bytes }: GgufValue): Decoded | Decoded[] {
  const cursor = new Cursor(bytes);
  const view = viewOf(bytes);
  const next = (itemType: number): Decoded => {
    if (itemType === ValueType.string) return cursor.text(cursor.u64());
    const [width, read] = scalarOf(itemType, 'A value');
    return read(view, cursor.skip(width));
  };
  if (type !== ValueType.array) return next(type);
  const itemType = cursor.u32();
  return Array.from({ length: cursor.u64() }, () => next(itemType));
}

/** A key's value, or the first of its values: some keys hold one for each layer. */
function firstAt(metadata: GgufMetadata, key: string): Decoded | undefined {
  const value = metadata.get(key);
  return value && [decodeValue(value)].flat()[0];
}

export function numberAt(metadata: GgufMetadata, key: string): number | undefined {
  const value = firstAt(metadata, key);
  return typeof value === 'number' ? value : undefined;
}

export function stringAt(metadata: GgufMetadata, key: string): string | undefined {
  const value = firstAt(metadata, key);
  return typeof value === 'string' ? value : undefined;
}
