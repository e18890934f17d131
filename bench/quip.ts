// QuIP# beside a checkout of quip-sharp, which is GPL and so is only ever run.
import assert from 'node:assert/strict';
import { mkdtempDisposableSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { FACTORS, hadamardMatrix } from '../src/codecs/quip/hadamard.ts';
import { type ProgressEvent, quantize } from '../src/index.ts';
import { python } from '../test/peers/peers.ts';
import { bitpress, prepared, table, WORK } from './work.ts';

const upstream = (checkout: string, ...args: string[]) => python('../../bench/quip_sharp.py', checkout, ...args);

/** On the first layer's down matrix. Our time runs from the end of the module before it, so it includes reading and writing. */
export async function benchQuip(model: string, checkout: string, threads: number): Promise<void> {
  using folder = mkdtempDisposableSync(join(WORK, 'quip-'));
  const hessians = prepared('bench-1.7B-1/hessians', (path) =>
    bitpress('calibrate', model, '--chunks', 16, '-o', path),
  );
  const theirs = upstream(checkout, 'quantize', model, hessians, String(threads));
  const row = table('2048 x 8192 at 2 bits', 'time', 'times faster', 'proxy error');
  row("quip-sharp's defaults", `${theirs.seconds.toFixed(1)} s`, '', theirs.proxyError.toPrecision(4));
  for (const [label, options] of Object.entries({
    '--damping 0': { damping: 0 },
    '--damping 0 --tune 0': { damping: 0, tune: 0 },
  })) {
    const ends: (ProgressEvent & { at: number })[] = [];
    await quantize({
      ...{
        source: model,
        to: 'quip:2',
        calibrate: hessians,
        output: folder.path,
        force: true,
        device: 'cpu',
        threads,
        ...options,
      },
      onEvent: (event) =>
        event.type === 'progress' && event.proxyError && ends.push({ ...event, at: performance.now() }),
    });
    const [before, down] = ends.slice(-2);
    const seconds = ((down?.at ?? 0) - (before?.at ?? 0)) / 1000;
    row(
      `bitpress ${label}`,
      `${seconds.toFixed(1)} s`,
      (theirs.seconds / seconds).toFixed(1),
      down?.proxyError?.toPrecision(4) ?? '',
    );
  }
}

/** quip-sharp's tables, packer and rotations must give our weights from our files. */
export function checkQuipFiles(checkout: string, model: string): void {
  using folder = mkdtempDisposableSync(join(WORK, 'quip-'));
  const matrices = join(folder.path, 'factors.json');
  writeFileSync(matrices, JSON.stringify(Object.fromEntries(FACTORS.map((size) => [size, [...hadamardMatrix(size)]]))));
  const targets = ['quip:2', 'quip:3 --rescale', 'quip:4'];
  const folders = targets.map((target, at) => {
    const packed = join(folder.path, String(at));
    bitpress('quantize', model, '--to', ...target.split(' '), '--chunks', 1, '--context', 128, '-o', packed);
    bitpress('quantize', packed, '--to', 'hf:f32', '-o', `${packed}-plain`);
    return packed;
  });
  const row = table('target', "largest distance from quip-sharp's decoding");
  for (const [at, distance] of upstream(checkout, 'check', matrices, ...folders).entries()) {
    row(targets[at] as string, distance.toPrecision(2));
    assert(distance < 1e-3);
  }
}
