import { usageError } from '../../runtime/errors.ts';
import { type GgufValue, gguf, valueLike } from './values.ts';

const TYPED = /^(int|float|bool|str):(.*)$/s;
export const namesItsType = (text: string) => TYPED.test(text);

function parsed(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}

/** The type that a new key gets: that of its value, or of a list's items. */
function modelFor(value: unknown): GgufValue {
  const items = [value].flat();
  const isList = Array.isArray(value);
  if (items.every((item) => typeof item === 'boolean')) return isList ? gguf.bools([]) : gguf.bool(false);
  if (!items.every((item) => typeof item === 'number')) return isList ? gguf.strings([]) : gguf.string('');
  if (!items.every(Number.isInteger)) return isList ? gguf.f32s([]) : gguf.f32(0);
  return isList ? gguf.i32s([]) : Number(value) < 0 ? gguf.i32(0) : gguf.u32(0);
}

/**
 * A value from `TYPE:TEXT`, with llama-quantize's int, float, bool or str; or from JSON or plain text.
 * llama.cpp checks each key's type, so a key that has a value keeps that value's type wherever it can.
 */
export function valueFromText(key: string, text: string, old: GgufValue | undefined): GgufValue {
  if (/^(split\.|general\.alignment$)/.test(key))
    throw usageError(`${key} describes the file's layout, and cannot be set.`);
  const [, type, bare = text] = TYPED.exec(text) ?? [];
  const isText = type ? type === 'str' : old?.type === gguf.string('').type;
  if (isText) return gguf.string(bare);
  const value = parsed(bare) ?? bare;
  const fits =
    { int: Number.isInteger(value), float: typeof value === 'number', bool: typeof value === 'boolean' }[type ?? ''] ??
    true;
  const fresh = type === 'float' ? gguf.f32(0) : modelFor(value);
  const result =
    fits && ((old && type !== 'float' && valueLike(old, value)) || ((type || !old) && valueLike(fresh, value)));
  if (result) return result;
  throw usageError(
    `${key}: "${bare.slice(0, 80)}" is not a value of the type ${type ?? 'that it has. To change the type, put int:, float:, bool: or str: before the value'}.`,
  );
}
