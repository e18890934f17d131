// What the benchmark and the evidence share: a folder of prepared files, and timed runs.
import { existsSync, mkdirSync, renameSync, rmSync } from 'node:fs';
import { cpus, homedir } from 'node:os';
import { basename, dirname, join } from 'node:path';
import { run } from '../test/peers/peers.ts';
import { CLI } from '../test/support/cli.ts';

export const WORK = process.env.BITPRESS_WORK ?? join(homedir(), '.cache', 'bitpress-work');

/** A file under the work folder, made on first use. */
export function prepared(name: string, make: (path: string) => unknown): string {
  const path = join(WORK, name);
  if (existsSync(path)) return path;
  const partial = path.replace(/(\.\w+)?$/, '.partial$1');
  mkdirSync(dirname(path), { recursive: true });
  make(partial);
  renameSync(partial, path);
  return path;
}

export const bitpress = (...args: (string | number)[]) => run(process.execPath, [CLI, ...args]);

export function seconds(action: () => unknown): number {
  const start = performance.now();
  action();
  return (performance.now() - start) / 1000;
}

export const median = (values: number[]) => values.toSorted((a, b) => a - b)[Math.floor(values.length / 2)] as number;

/** Short runs are noisy, so each side is repeated until it has had this long or three runs. */
const ENOUGH_SECONDS = 6;

/** Each run starts with its source in the page cache and nothing waiting to be written. `action` may time itself. */
export function typicalSeconds(source: string, output: string, action: () => unknown): number {
  const times: number[] = [];
  while (times.length < 3 && times.reduce((a, b) => a + b, 0) < ENOUGH_SECONDS) {
    rmSync(output, { force: true, recursive: true });
    run('sh', ['-c', 'cat "$0" > /dev/null; sync', source]);
    const start = performance.now();
    const own = action();
    times.push(typeof own === 'number' ? own : (performance.now() - start) / 1000);
  }
  return median(times);
}

export const copySeconds = (source: string, output: string) =>
  typicalSeconds(source, output, () => run('sh', ['-c', 'cp --reflink=never "$0" "$1" && sync', source, output]));

/** A prepared model folder as GGUF. */
export const asBf16 = (model: string) =>
  prepared(join(basename(dirname(model)), 'bf16.gguf'), (path) =>
    bitpress('quantize', model, '--to', 'bf16', '-o', path, '--force'),
  );

export const machine = () => `${cpus().length} cores of ${cpus()[0]?.model}, Node ${process.version}`;

/** Prints a Markdown table's head, and returns a function that prints its rows as they come. */
export function table(...headings: string[]): (...cells: (string | number)[]) => void {
  const row = (...cells: (string | number)[]) => console.log(`| ${cells.join(' | ')} |`);
  console.log();
  row(...headings);
  row(...headings.map(() => '---'));
  return row;
}
