import { closeSync, copyFileSync, mkdirSync, openSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { readSafetensors } from '../src/formats/safetensors.ts';
import { LocalFile, readExactly } from '../src/io/local-file.ts';
import { download } from '../test/peers/peers.ts';
import { safetensorsHeader } from '../test/support/models.ts';
import { prepared } from './work.ts';

/** The embedding and first layers of a real model: real weights, at a size that the peers finish in minutes. */
export async function firstLayers(layers: number, size = '1.7B'): Promise<string> {
  const source = download(`HuggingFaceTB/SmolLM2-${size}-Instruct`);
  const file = new LocalFile(join(source, 'model.safetensors'), 'model.safetensors');
  const kept = (await readSafetensors(file)).filter(
    ({ name }) => Number(/layers\.(\d+)/.exec(name)?.[1] ?? 0) < layers,
  );
  const folder = prepared(`bench-${size}-${layers}/model`, (path) => {
    mkdirSync(path, { recursive: true });
    for (const name of ['tokenizer.json', 'tokenizer_config.json']) copyFileSync(join(source, name), join(path, name));
    const config = JSON.parse(readFileSync(join(source, 'config.json'), 'utf8'));
    writeFileSync(join(path, 'config.json'), JSON.stringify({ ...config, num_hidden_layers: layers }));
    using files = new DisposableStack();
    const input = files.adopt(openSync(file.location, 'r'), closeSync);
    const output = files.adopt(openSync(join(path, 'model.safetensors'), 'w'), closeSync);
    let end = 0;
    const entries = kept.map(({ name, type, shape, bytes }) => {
      end += bytes;
      return [name, { dtype: type, shape, data_offsets: [end - bytes, end] }];
    });
    writeFileSync(output, safetensorsHeader(Object.fromEntries(entries)));
    for (const { offset, bytes } of kept) {
      const data = Buffer.alloc(bytes);
      readExactly(input, file.location, offset, data);
      writeFileSync(output, data);
    }
  });
  return folder;
}
