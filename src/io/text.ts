import JSON5 from 'json5';
import type { z } from 'zod';
import { modelError } from '../runtime/errors.ts';
import { formatSize, MiB } from '../runtime/sizes.ts';
import type { InputFile } from './input-file.ts';
import { refuseLfsPointer } from './lfs-pointer.ts';

/** The largest real tokenizers and indexes are about 40 MB. */
const LARGEST_SIDE_FILE = 128 * MiB;

export async function readSideFile(file: InputFile): Promise<Uint8Array> {
  if (file.size > LARGEST_SIDE_FILE) {
    throw modelError(`${file.location} is ${formatSize(file.size)}; the limit for such a file is 128 MiB.`);
  }
  const bytes = await file.readAll();
  refuseLfsPointer(file, bytes);
  return bytes;
}

/** UTF-8 text without its byte-order mark. */
export function decodeText(bytes: Uint8Array, location: string, isCut = false): string {
  try {
    return new TextDecoder('utf-8', { fatal: true }).decode(bytes, { stream: isCut });
  } catch {
    throw modelError(`${location} is not UTF-8 text. Save it again as UTF-8.`);
  }
}

export const readText = async (file: InputFile) => decodeText(await readSideFile(file), file.location);

export function parseJson(text: string, location: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    // Python writes bare Infinity and NaN. JSON5 reads them, but is too slow to go first on a tokenizer.
    try {
      return JSON5.parse(text);
    } catch (error) {
      throw modelError(`${location} is not valid JSON: ${(error as Error).message.replace('JSON5: ', '')}.`);
    }
  }
}

/** The value if it fits the schema, or an error that names the file and the field. */
export function checkShape<T>(value: unknown, schema: z.ZodType<T>, location: string): T {
  const result = schema.safeParse(value, { reportInput: true });
  if (result.success) return result.data;
  const problems = result.error.issues.slice(0, 5).map(({ path, message, input }) => {
    if (input === undefined) return `"${path.join('.')}" is missing`;
    const found = typeof input === 'object' ? '' : ` (found ${JSON.stringify(String(input).slice(0, 40))})`;
    return `${path.length > 0 ? `"${path.join('.')}": ` : ''}${message}${found}`;
  });
  throw modelError(`${location}: ${problems.join('; ')}.`);
}

export async function readJson<T>(file: InputFile, schema: z.ZodType<T>): Promise<T> {
  return checkShape(parseJson(await readText(file), file.location), schema, file.location);
}

/** A JSON object, with its fields unchecked. */
export async function readFields(file: InputFile): Promise<Record<string, unknown>> {
  const value = parseJson(await readText(file), file.location);
  if (value instanceof Object && !Array.isArray(value)) return value as Record<string, unknown>;
  throw modelError(`${file.location} is not a JSON object.`);
}
