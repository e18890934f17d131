// Part of `npm run bench`. On a machine that has PyTorch and no other peer: node bench/gpu.ts PYTHON
import { rmSync } from 'node:fs';
import { join } from 'node:path';
import { hasHardwareGpu } from '../src/compute/gpu/adapter.ts';
import { columnsIn, rowsIn } from '../src/compute/matrix.ts';
import { calibrate } from '../src/index.ts';
import { run } from '../test/peers/peers.ts';
import { withDevice } from '../test/support/devices.ts';
import { randomValues } from '../test/support/models.ts';
import { generatedLayers } from './generated.ts';
import { median, table, WORK } from './work.ts';

const [SIDE, REPEATS, LAYERS] = [8192, 10, 5];
const teraflops = (seconds: number) => (2 * SIDE ** 3 * REPEATS) / seconds / 1e12;

const TORCH = `import time, torch
a, b = torch.randn(2, ${SIDE}, ${SIDE}, device="cuda")
for _ in range(3):
    torch.cuda.synchronize(); start = time.time()
    for _ in range(${REPEATS}): a @ b.T
    torch.cuda.synchronize()
print(time.time() - start)`;

const productSeconds = (mayRound: boolean): Promise<number> =>
  withDevice('gpu', 4 * SIDE * SIDE, async (device) => {
    const random = (seed: number) => device.constant(randomValues(SIDE * SIDE, seed), SIDE);
    const [a, b] = [random(1), random(2)];
    const out = device.allocate(SIDE, SIDE);
    const times: number[] = [];
    while (times.length < 3) {
      const start = performance.now();
      for (let repeat = 0; repeat < REPEATS; repeat++) device.multiply(out, a, b, { mayRound });
      await device.read(columnsIn(rowsIn(out, 0, 1), 0, 1));
      times.push((performance.now() - start) / 1000);
    }
    return median(times);
  });

/** From the end of one layer's pass to the end of the next, with the loading of weights and all writing. */
async function layerSeconds(): Promise<number> {
  const [source, output] = [generatedLayers('8B', LAYERS), join(WORK, 'timed-hessians')];
  const ends = new Map<string, number>();
  await calibrate({
    source,
    output,
    device: 'gpu',
    force: true,
    onEvent: (event) => event.type === 'progress' && ends.set(event.tensor, performance.now()),
  });
  rmSync(output, { recursive: true });
  const times = [...ends.values()].slice(0, -1);
  return median(times.slice(1).map((end, at) => (end - (times[at] as number)) / 1000));
}

export async function benchGpu(python: string): Promise<void> {
  if (!(await hasHardwareGpu())) return console.log('\nGPU: skipped, since there is none.');
  const theirs = teraflops(Number(run(python, ['-c', TORCH]).stdout));
  const row = table('on the GPU', 'bitpress', `beside PyTorch's f32, ${theirs.toFixed(1)} TFLOP/s`);
  for (const [name, mayRound] of Object.entries({ f32: false, f16: true })) {
    const ours = teraflops(await productSeconds(mayRound));
    row(`${SIDE}^3 product, ${name}`, `${ours.toFixed(1)} TFLOP/s`, `${(ours / theirs).toFixed(2)}x`);
  }
  row('Hessians of an 8B layer over 32,768 tokens', `${(await layerSeconds()).toFixed(2)} s`, '');
}

if (import.meta.main) await benchGpu(process.argv[2] ?? 'python3');
