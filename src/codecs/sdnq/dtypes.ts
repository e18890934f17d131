// The names that SDNQ gives to number formats, and how each is stored.
import * as numbers from '../numbers.ts';
import type { Packing } from '../packing.ts';
import type { TypeName } from '../types.ts';

export interface Dtype {
  /** Never an alias. */
  name: string;
  format: numbers.WholeNumbers | numbers.SmallFloat;
  packing: Packing;
  storedAs: TypeName;
  /** One of SDNQ's own formats, as opposed to one that PyTorch has. */
  isCustom: boolean;
}

const NATIVE_FLOATS: Record<string, [numbers.SmallFloat, TypeName]> = {
  float8_e4m3fn: [numbers.E4M3, 'F8_E4M3'],
  float8_e5m2: [numbers.E5M2, 'F8_E5M2'],
  float8_e4m3fnuz: [numbers.E4M3_FNUZ, 'F8_E4M3FNUZ'],
  float8_e5m2fnuz: [numbers.E5M2_FNUZ, 'F8_E5M2FNUZ'],
  float16: [numbers.smallFloat(5, 10, true, { max: 65504 }), 'F16'],
  bfloat16: [numbers.smallFloat(8, 7, true, { max: 2 ** 127 * (2 - 2 ** -7) }), 'BF16'],
  float32: [numbers.smallFloat(8, 23, true, { max: 2 ** 127 * (2 - 2 ** -23) }), 'F32'],
};

const range = (from: number, to: number) => Array.from({ length: Math.max(0, to - from + 1) }, (_, at) => from + at);

function customFloatName(bits: number, exponent: number, signed: boolean): string {
  const name = `float${bits}_e${exponent}m${bits - exponent - Number(signed)}fn${signed ? '' : 'u'}`;
  return name === 'float8_e4m3fn' ? `${name}_sdnq` : name;
}

const customFloats = (bits: number, signed: boolean, from = 1, to = 5) =>
  range(from, Math.min(to, bits - Number(signed))).map((exponent) => customFloatName(bits, exponent, signed));

function custom(name: string, format: Dtype['format']): Dtype {
  const { bits } = format;
  const storedAs = bits <= 8 ? 'U8' : bits < 16 ? 'I16' : 'U16';
  return { name, format, packing: { order: 'sdnq', bits }, storedAs, isCustom: true };
}

function native(name: string, format: Dtype['format'], storedAs: string): Dtype {
  return {
    name,
    format,
    packing: { order: 'stream', bits: format.bits },
    storedAs: storedAs as TypeName,
    isCustom: false,
  };
}

function allDtypes(): Map<string, Dtype> {
  const list = Object.entries(NATIVE_FLOATS).map(([name, [format, type]]) => native(name, format, type));
  for (const bits of [8, 16, 32]) {
    list.push(
      native(`int${bits}`, numbers.twosComplement(bits), `I${bits}`),
      native(`uint${bits}`, numbers.unsigned(bits), `U${bits}`),
    );
  }
  for (const bits of range(1, 16)) {
    if (bits % 8 !== 0) list.push(custom(`uint${bits}`, numbers.unsigned(bits)));
    if (bits % 8 !== 0 && bits > 1) list.push(custom(`int${bits}`, numbers.offsetBinary(bits)));
    for (const signed of [true, false]) {
      for (const [at, name] of customFloats(bits, signed).entries()) {
        list.push(custom(name, numbers.smallFloat(at + 1, bits - at - 1 - Number(signed), signed)));
      }
    }
  }
  const byName = new Map(list.map((dtype) => [dtype.name, dtype]));
  const aliases = {
    int1: 'uint1',
    bool: 'uint1',
    fp32: 'float32',
    bf16: 'bfloat16',
    fp16: 'float16',
    fp8: 'float8_e4m3fn',
    fp1: 'float1_e1m0fnu',
  };
  const shortNames = [
    ...range(2, 15).map((bits) => [`fp${bits}`, customFloatName(bits, Math.min(5, Math.floor(bits / 2)), true)]),
    ...range(1, 16).map((bits) => [
      `ufp${bits}`,
      customFloatName(bits, Math.max(1, Math.min(5, Math.floor(bits / 2))), false),
    ]),
  ];
  for (const [alias = '', name = ''] of [...shortNames, ...Object.entries(aliases)])
    byName.set(alias, byName.get(name) as Dtype);
  return byName;
}

const DTYPES = allDtypes();

export const isDtype = (name: string) => DTYPES.has(name);
/** The name must have passed `isDtype`. */
export const dtypeOf = (name: string) => DTYPES.get(name) as Dtype;
export const dtypeNames = () => [...new Set(DTYPES.values().map(({ name }) => name))];

/** Whether codes are flattened into runs, which hides the tensor's shape. */
export const isPacked = ({ format }: Dtype) => format.bits % 8 !== 0;

const NATIVE_AT: Record<number, string[]> = { 8: ['float8_e4m3fn', 'float8_e5m2'], 16: ['float16'] };

/** The order in which dynamic quantization tries types. */
export function builtInOrder(full: boolean): string[] {
  const ofWidth = (bits: number) => {
    const start = [`int${bits}`, ...(NATIVE_AT[bits] ?? [])];
    if (full || bits === 2) return [...start, ...customFloats(bits, true), `uint${bits}`, ...customFloats(bits, false)];
    return [
      ...start,
      ...customFloats(bits, true, bits === 3 ? 1 : 2, bits === 8 ? 3 : bits === 16 ? 4 : 5),
      `uint${bits}`,
    ];
  };
  return ['uint1', 'float1_e1m0fnu', ...range(2, 16).flatMap(ofWidth)];
}
