import { readFileSync } from 'node:fs';
import { roundUp } from '../runtime/sizes.ts';

/** Addresses are bytes in the kernels' memory. An `importance` of 0 means none. */
export type EncodeKernel = (source: number, rows: number, columns: number, importance: number, out: number) => void;
export type DecodeKernel = (source: number, count: number, out: number) => void;

/** The other exports of kernels/index.ts, where their parameters are described. */
type Routine =
  | 'addProduct'
  | 'addQuipRow'
  | 'addScaled'
  | 'beginSteering'
  | 'copyPatch'
  | 'dotOf'
  | 'endSteering'
  | 'invertFactor'
  | 'mixRows'
  | 'packQuip'
  | 'reorderColumns'
  | 'scaleColumns'
  | 'steerGroups'
  | 'steerQuip'
  | 'tuneQuip'
  | 'useQuip'
  | 'codesToFloats'
  | 'compare'
  | 'findAllSet'
  | 'findZeros'
  | 'fitGroups'
  | 'skipZeros'
  | 'largestGap'
  | 'lookUpCodes'
  | 'packBytes'
  | 'packEights'
  | 'packFields'
  | 'packLowNibbleFirst'
  | 'rotateRuns'
  | 'roundGroups'
  | 'roundQuip'
  | 'scaleRuns'
  | 'sumOf'
  | 'transpose'
  | 'transposeItems'
  | 'unpackBytes'
  | 'unpackEights'
  | 'unpackFields'
  | 'unpackNibbles';

type Exports = Record<`encode${string}`, EncodeKernel | undefined> &
  Record<`decode${string}`, DecodeKernel | undefined> & {
    memory: WebAssembly.Memory;
    heapStart(): number;
  } & Record<Routine, (...numbers: number[]) => number>;

const WASM_PAGE = 65536;
/** Kernels work in whole vectors, and may read or write this far past the end of a buffer. */
const SLACK = 128;

let binary: Uint8Array<ArrayBuffer> | undefined;
let compiled: WebAssembly.Module | undefined;

export function kernelBinary(): Uint8Array<ArrayBuffer> {
  binary ??= readFileSync(new URL('../../dist/kernels.wasm', import.meta.url));
  return binary;
}

/** Threads that share one module share its optimized code. */
export function kernelModule(): WebAssembly.Module {
  compiled ??= new WebAssembly.Module(kernelBinary());
  return compiled;
}

/** One instance of the kernels, whose memory is handed out like a stack. */
export class Kernels {
  readonly exports: Exports;
  readonly #sums: number;
  #top: number;

  constructor(module = kernelModule()) {
    this.exports = new WebAssembly.Instance(module).exports as Exports;
    this.#top = this.exports.heapStart();
    this.#sums = this.allocate(16);
  }

  /** Growing the memory detaches every view of it, so take views after allocating. */
  allocate(bytes: number): number {
    const address = roundUp(this.#top, SLACK);
    this.#top = address + bytes + SLACK;
    const missing = this.#top - this.exports.memory.buffer.byteLength;
    if (missing > 0) this.exports.memory.grow(Math.ceil(missing / WASM_PAGE));
    return address;
  }

  /** Frees, on disposal, all that is allocated from now on. */
  scope(): Disposable {
    const top = this.#top;
    return {
      [Symbol.dispose]: () => {
        this.#top = top;
      },
    };
  }

  bytes(address: number, length: number): Uint8Array {
    return new Uint8Array(this.exports.memory.buffer, address, length);
  }

  floats(address: number, count: number): Float32Array {
    return new Float32Array(this.exports.memory.buffer, address, count);
  }

  integers(address: number, count: number): Int32Array {
    return new Int32Array(this.exports.memory.buffer, address, count);
  }

  /** A new buffer of floats that are 0. */
  zeros(count: number): number {
    const address = this.allocate(count * 4);
    this.floats(address, count).fill(0);
    return address;
  }

  /** Copies an array into a new buffer, and returns its address. */
  store({ buffer, byteOffset, byteLength }: ArrayBufferView): number {
    const address = this.allocate(byteLength);
    this.bytes(address, byteLength).set(new Uint8Array(buffer, byteOffset, byteLength));
    return address;
  }

  copy(source: number, bytes: number, out: number): void {
    new Uint8Array(this.exports.memory.buffer).copyWithin(out, source, source + bytes);
  }

  /** The sum of squares of the original, and of its difference from the decoded values. */
  compare(original: number, decoded: number, count: number): { energy: number; error: number } {
    const out = this.#sums;
    this.exports.compare(original, decoded, count, out);
    const sums = new Float64Array(this.exports.memory.buffer, out, 2);
    return { energy: sums[0] as number, error: sums[1] as number };
  }
}
