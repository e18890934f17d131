import { rmSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { llama, run } from '../test/peers/peers.ts';
import { bitpress, median, prepared, seconds, table } from './work.ts';

const SEARCHED = ['Q2_K', 'Q4_K_M', 'Q5_K_M'];
const OTHERS = ['Q3_K_S', 'Q6_K', 'Q4_0', 'Q4_1', 'Q5_0', 'Q5_1', 'Q8_0'];
const FLOATS = ['BF16', 'F16', 'F32'];
/** Short runs are noisy, so each side is repeated until it has had this long or three runs. */
const ENOUGH_SECONDS = 6;

export function benchGguf(model: string, threads: number, wanted: (target: string) => boolean): void {
  const folder = dirname(model);
  const name = (file: string) => join(folder.split(/[\\/]/).at(-1) ?? '', file);
  const source = prepared(name('bf16.gguf'), (path) =>
    bitpress('quantize', model, '--to', 'bf16', '-o', path, '--force'),
  );
  const imatrix = prepared(name('imatrix.gguf'), (path) =>
    llama('imatrix', '-m', source, '-f', 'docs/architecture.md', '--chunks', 1, '--no-ppl', '-o', path),
  );
  const [ourFile, theirFile] = [join(folder, 'ours.gguf'), join(folder, 'theirs.gguf')];
  const time = (output: string, action: () => unknown) => {
    const times: number[] = [];
    while (times.length < 3 && times.reduce((a, b) => a + b, 0) < ENOUGH_SECONDS) {
      // Each run starts with its source in the page cache and nothing waiting to be written.
      rmSync(output, { force: true });
      run('sh', ['-c', 'cat "$0" > /dev/null; sync', source]);
      times.push(seconds(action));
    }
    return median(times);
  };
  const ours = (target: string, ...flags: string[]) =>
    time(ourFile, () => bitpress('quantize', source, '--to', target, ...flags, '--threads', threads, '-o', ourFile));

  const row = table('preset', 'imatrix', 'llama-quantize', 'bitpress', 'times faster');
  for (const target of [...SEARCHED, ...OTHERS].filter(wanted)) {
    for (const flags of target === 'Q8_0' ? [[]] : [[], ['--imatrix', imatrix]]) {
      const theirs = time(theirFile, () => llama('quantize', ...flags, source, theirFile, target, threads));
      const mine = ours(target, ...flags);
      row(
        target,
        flags.length > 0 ? 'yes' : 'no',
        `${theirs.toFixed(1)} s`,
        `${mine.toFixed(2)} s`,
        (theirs / mine).toFixed(1),
      );
    }
  }
  const floatRow = table('target', 'cp and sync of the output', 'bitpress', 'times as long');
  for (const target of FLOATS.filter(wanted)) {
    const mine = ours(target);
    const copy = time(theirFile, () => run('sh', ['-c', 'cp --reflink=never "$0" "$1" && sync', ourFile, theirFile]));
    floatRow(target, `${copy.toFixed(2)} s`, `${mine.toFixed(2)} s`, (mine / copy).toFixed(2));
  }
  for (const path of [ourFile, theirFile]) rmSync(path, { force: true });
}
