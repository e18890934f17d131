import { globSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { quantize } from '../../src/index.ts';
import { digest, scratch } from './files.ts';
import { safetensorsHeader } from './models.ts';

/** A folder's tensors, read without any of the product's code. */
export function readTensors(folder) {
  const entries = globSync('*.safetensors', { cwd: folder }).flatMap((file) => {
    const bytes = readFileSync(join(folder, file));
    const start = 8 + Number(bytes.readBigUInt64LE());
    const { __metadata__, ...header } = JSON.parse(bytes.toString('utf8', 8, start));
    return Object.entries(header).map(
      ([
        name,
        {
          dtype,
          shape,
          data_offsets: [from, to],
        },
      ]) => {
        const data = Uint8Array.from(bytes.subarray(start + from, start + to));
        return [name, { file, dtype, shape, data, values: dtype === 'F32' && new Float32Array(data.buffer) }];
      },
    );
  });
  return Object.fromEntries(entries);
}

export function writeTensors(path, tensors) {
  let end = 0;
  const entries = Object.entries(tensors).map(([name, { dtype, shape, data }]) => {
    end += data.length;
    return [name, { dtype, shape, data_offsets: [end - data.length, end] }];
  });
  writeFileSync(
    path,
    Buffer.concat([safetensorsHeader(Object.fromEntries(entries)), ...Object.values(tensors).map(({ data }) => data)]),
  );
}

export const readConfig = (folder, name = 'config.json') => JSON.parse(readFileSync(join(folder, name), 'utf8'));

export const digests = (folder) =>
  Object.fromEntries(globSync('**/*.*', { cwd: folder }).map((name) => [name, digest(join(folder, name))]));

/** Converts into a new scratch folder. */
export async function toFolder(source, to, options = {}) {
  const output = options.output ?? join(scratch(), 'out');
  const result = await quantize({ source, to, output, ...options });
  return { output, notices: result.notices.join('\n'), tensors: readTensors(output), result };
}
