// Compiles kernels/ to dist/kernels.wasm, and kernels/matrix/ to dist/matrix.wasm.
import { mkdirSync, writeFileSync } from 'node:fs';
import asc from 'assemblyscript/asc';
import binaryen from 'assemblyscript/binaryen';

const { Features } = binaryen;
const FEATURES =
  Features.SIMD128 |
  Features.RelaxedSIMD |
  Features.BulkMemory |
  Features.BulkMemoryOpt |
  Features.SignExt |
  Features.NontrappingFPToInt |
  Features.MutableGlobals |
  Features.Atomics;
/** The kernels' own data starts here; the bytes below hold the pool of vector constants. */
const POOL_BYTES = 4096;

async function compile(entry: string, extraFlags: string): Promise<Uint8Array> {
  let binary: Uint8Array = new Uint8Array();
  // The two warnings are about v128 crossing to JavaScript and about 64-bit memory; neither happens here.
  const flags = `-O3 --runtime stub --noAssert --enable simd,relaxed-simd --debug --memoryBase ${POOL_BYTES}
    --disableWarning 112 --disableWarning 201 ${extraFlags}`
    .trim()
    .split(/\s+/);
  const { error } = await asc.main([entry, '--outFile', 'kernels.wasm', ...flags], {
    stderr: process.stderr,
    writeFile(_name, contents) {
      if (typeof contents !== 'string') binary = contents;
    },
  });
  if (error) process.exit(1);
  return binary;
}

/** Inlining everything turns each type's constants (bits, sizes, kind of levels) into its own straight code. */
function specialize(binary: Uint8Array, inlinedSize: number): string {
  const module = binaryen.readBinary(binary);
  module.setFeatures(FEATURES);
  binaryen.setOptimizeLevel(3);
  binaryen.setShrinkLevel(0);
  binaryen.setAlwaysInlineMaxSize(inlinedSize);
  binaryen.setOneCallerInlineMaxSize(inlinedSize);
  module.optimize();
  return module.emitText();
}

/** V8 rebuilds a vector constant with three instructions at each use, even inside a loop. A load takes one. */
function poolConstants(text: string): string {
  const addresses = new Map<string, number>();
  const codeStart = text.indexOf('\n (func ');
  const code = text.slice(codeStart).replace(/\(v128\.const i32x4 ([^)]+)\)/g, (constant, lanes: string) => {
    if (lanes.split(' ').every((lane) => Number(lane) === 0)) return constant;
    return `(v128.load (i32.const ${addresses.getOrInsert(lanes, addresses.size * 16)}))`;
  });
  const pool = Buffer.from(
    Uint32Array.from([...addresses.keys()].flatMap((lanes) => lanes.split(' ').map(Number))).buffer,
  );
  if (pool.length > POOL_BYTES) throw new Error('The pool of constants is full: raise POOL_BYTES.');
  return `${text.slice(0, codeStart)}\n (data (i32.const 0) "${pool.toString('hex').replace(/../g, '\\$&')}")${code}`;
}

binaryen.setDebugInfo(true);
mkdirSync('dist', { recursive: true });
const SHARED = '--enable threads --importMemory --sharedMemory --maximumMemory 65536';
// V8 optimizes a function only between calls, so the product's inner loop stays a function of its own.
for (const [name, entry, flags, inlinedSize] of [
  ['kernels', 'kernels/index.ts', '', 100_000],
  ['matrix', 'kernels/matrix/index.ts', SHARED, 150],
] as const) {
  const module = binaryen.parseText(poolConstants(specialize(await compile(entry, flags), inlinedSize)));
  module.setFeatures(FEATURES);
  writeFileSync(`dist/${name}.wasm`, module.emitBinary());
}
