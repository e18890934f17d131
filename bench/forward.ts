import { join } from 'node:path';
import { llama } from '../test/peers/peers.ts';
import { asBf16, bitpress, table, typicalSeconds, WORK } from './work.ts';

const [TEXT, CHUNKS] = ['texts/english.txt', 4];

export function benchForward(model: string, threads: number): void {
  const [source, output] = [asBf16(model), join(WORK, 'timed-imatrix.gguf')];
  const theirFlags = ['-m', source, '-f', TEXT, '-c', 512, '--chunks', CHUNKS, '-t', threads];
  const ourFlags = [source, '--text', TEXT, '--chunks', CHUNKS, '--threads', threads, '--device', 'cpu'];
  const jobs = {
    'calibrate, llama-imatrix': [
      () => llama('imatrix', ...theirFlags, '--no-ppl', '-o', output),
      () => bitpress('calibrate', ...ourFlags, '-o', output),
    ],
    'eval, llama-perplexity': [() => llama('perplexity', ...theirFlags), () => bitpress('eval', ...ourFlags)],
  };
  const row = table(`${CHUNKS} chunks`, 'llama.cpp', 'bitpress', 'times faster');
  for (const [name, sides] of Object.entries(jobs)) {
    const [theirs = 0, ours = 0] = sides.map((side) => typicalSeconds(source, output, side));
    row(name, `${theirs.toFixed(1)} s`, `${ours.toFixed(1)} s`, (theirs / ours).toFixed(2));
  }
}
