import { rmSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { llama, run } from '../test/peers/peers.ts';
import { bitpress, prepared, table, typicalSeconds } from './work.ts';

const SEARCHED = ['Q2_K', 'Q4_K_M', 'Q5_K_M'];
const OTHERS = ['Q3_K_S', 'Q6_K', 'Q4_0', 'Q4_1', 'Q5_0', 'Q5_1', 'Q8_0'];
const FLOATS = ['BF16', 'F16', 'F32'];

export function benchGguf(model: string, threads: number, wanted: (target: string) => boolean): void {
  const folder = dirname(model);
  const name = (file: string) => join(folder.split(/[\\/]/).at(-1) ?? '', file);
  const source = prepared(name('bf16.gguf'), (path) =>
    bitpress('quantize', model, '--to', 'bf16', '-o', path, '--force'),
  );
  const imatrix = prepared(name('imatrix.gguf'), (path) =>
    llama('imatrix', '-m', source, '-f', 'package-lock.json', '--chunks', 1, '--no-ppl', '-o', path),
  );
  const [ourFile, theirFile] = [join(folder, 'ours.gguf'), join(folder, 'theirs.gguf')];
  const time = (output: string, action: () => unknown) => typicalSeconds(source, output, action);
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
