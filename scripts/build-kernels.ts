// Compiles kernels/ to dist/kernels.wasm.
import { mkdirSync, writeFileSync } from 'node:fs';
import asc from 'assemblyscript/asc';
import binaryen from 'assemblyscript/binaryen';

const { SIMD128, RelaxedSIMD, BulkMemory, BulkMemoryOpt, SignExt, NontrappingFPToInt, MutableGlobals } =
  binaryen.Features;
const FEATURES = SIMD128 | RelaxedSIMD | BulkMemory | BulkMemoryOpt | SignExt | NontrappingFPToInt | MutableGlobals;
/** The kernels' own data starts here; the bytes below hold the pool of vector constants. */
const POOL_BYTES = 4096;

async function compile(): Promise<Uint8Array> {
  let binary: Uint8Array = new Uint8Array();
  // The two warnings are about v128 crossing to JavaScript and about 64-bit memory; neither happens here.
  const flags = `-O3 --runtime stub --noAssert --enable simd,relaxed-simd --debug --memoryBase ${POOL_BYTES}
    --disableWarning 112 --disableWarning 201`.split(/\s+/);
  const { error } = await asc.main(['kernels/index.ts', '--outFile', 'kernels.wasm', ...flags], {
    stderr: process.stderr,
    writeFile(_name, contents) {
      if (typeof contents !== 'string') binary = contents;
    },
  });
  if (error) process.exit(1);
  return binary;
}

/** Inlining everything turns each type's constants (bits, sizes, kind of levels) into its own straight code. */
function specialize(binary: Uint8Array): string {
  const module = binaryen.readBinary(binary);
  module.setFeatures(FEATURES);
  binaryen.setOptimizeLevel(3);
  binaryen.setShrinkLevel(0);
  binaryen.setAlwaysInlineMaxSize(100_000);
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
const module = binaryen.parseText(poolConstants(specialize(await compile())));
module.setFeatures(FEATURES);
mkdirSync('dist', { recursive: true });
writeFileSync('dist/kernels.wasm', module.emitBinary());
