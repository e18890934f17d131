import { closeSync, openSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import * as models from '../test/support/models.ts';
import { prepared } from './work.ts';

export const SHAPES = {
  '8B': { hidden_size: 4096, intermediate_size: 14336, num_attention_heads: 32, num_key_value_heads: 8 },
  'Command R Plus': { hidden_size: 12288, intermediate_size: 33792, num_attention_heads: 96, num_key_value_heads: 8 },
};
/** A prime, so that no two rows are alike. */
const PATTERN_VALUES = 4_194_301;

/** A BF16 model with random weights and a tokenizer of bytes. */
export function writeGenerated(folder: string, config: object, shapes: Record<string, number[]>): void {
  models.writeSideFiles(folder, config);
  const { header, size } = models.bf16Header(shapes);
  const pattern = models.toBf16(models.randomValues(PATTERN_VALUES));
  const file = openSync(join(folder, 'model.safetensors'), 'w');
  writeFileSync(file, header);
  for (let left = size; left > 0; left -= pattern.length) writeFileSync(file, pattern.subarray(0, left));
  closeSync(file);
}

/** Some layers of a large model's shape. */
export const generatedLayers = (shape: keyof typeof SHAPES, layers: number) =>
  prepared(`generated-${shape.replaceAll(' ', '')}-${layers}`, (folder) => {
    const config = { ...models.LLAMA, ...SHAPES[shape], num_hidden_layers: layers, max_position_embeddings: 8192 };
    writeGenerated(folder, config, models.llamaShapes(config));
  });
