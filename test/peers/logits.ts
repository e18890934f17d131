import { globSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { scratch } from '../support/files.ts';
import { llama } from './peers.ts';

/** llama.cpp's tokens for a text, and its logits after the last of them. */
export function llamaAnswer(model, text, ...flags) {
  const folder = scratch();
  const prompt = join(folder, 'prompt');
  writeFileSync(prompt, text);
  const exact = ['-ctk', 'f32', '-ctv', 'f32', '-fa', 'off', '-c', 1024, '--no-warmup', '-t', 1];
  llama(
    'debug',
    '-m',
    model,
    '-bf',
    prompt,
    '--no-escape',
    ...exact,
    ...flags,
    '--save-logits',
    '--logits-output-dir',
    folder,
  );
  const read = (pattern) =>
    new Uint8Array(
      readFileSync(join(folder, globSync(pattern, { cwd: folder }).sort((a, b) => a.length - b.length)[0])),
    ).buffer;
  return { ids: [...new Int32Array(read('*-tokens.bin'))], logits: new Float32Array(read('*.bin')) };
}
