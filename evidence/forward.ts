import assert from 'node:assert/strict';
import { rmSync } from 'node:fs';
import { join } from 'node:path';
import { generatedLayers } from '../bench/generated.ts';
import { table, WORK } from '../bench/work.ts';
import { leastMemory, peakMemory } from './memory.ts';

/** Calibration's peak memory on layers of large models. */
export function measureForwardMemory(): void {
  const row = table('calibration', 'limit', 'peak', 'time');
  const measure = (label: string, source: string, name: string, chunks: number, limit?: number) => {
    const output = join(WORK, name);
    const job = ['calibrate', source, '-o', output, '--chunks', chunks, '--device', 'cpu', '--threads', 2, '--force'];
    const cap = limit ?? leastMemory(...job);
    const start = performance.now();
    const peak = peakMemory(...job, ...(limit ? [] : ['--memory', `${cap}MiB`]));
    const seconds = (performance.now() - start) / 1000;
    row(
      label,
      `${cap} MiB${limit ? '' : ', the least --memory accepted'}`,
      `${peak.toFixed(0)} MiB`,
      `${seconds.toFixed(0)} s`,
    );
    rmSync(output, { recursive: true });
    assert(peak < cap);
  };
  measure('1 Command R Plus layer, 2 chunks, Hessians', generatedLayers('Command R Plus', 1), 'hessians', 2);
  measure('2 8B layers, 64 chunks, imatrix', generatedLayers('8B', 2), 'imatrix.gguf', 64, 2048);
  measure('2 8B layers, 64 chunks, Hessians', generatedLayers('8B', 2), 'hessians', 64, 4096);
}
