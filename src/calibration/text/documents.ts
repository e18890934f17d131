// Text as people keep it: plain, JSON lines or parquet.

import { z } from 'zod';
import type { InputFile } from '../../io/input-file.ts';
import { refuseLfsPointer } from '../../io/lfs-pointer.ts';
import { decodeText, parseJson } from '../../io/text.ts';
import { BitpressError, listOf, modelError } from '../../runtime/errors.ts';

export interface Message {
  role: string;
  content: string;
}

/** Prose, or a chat. */
export type Document = string | Message[];

/** The first documents of a text, about `bytes` of them, and whether that is all. */
export type Corpus = (bytes: number) => Promise<{ documents: Document[]; isWhole: boolean }>;

const SPEAKERS: Record<string, string> = { human: 'user', gpt: 'assistant' };
const parts = z
  .array(z.object({ text: z.string().default('') }))
  .transform((all) => all.map(({ text }) => text).join(''));
const content = z.union([z.string(), parts, z.null().transform(() => '')]);
const chat = z.array(
  z.union([
    z.object({ role: z.string(), content }),
    z
      .object({ from: z.string(), value: content })
      .transform(({ from, value }) => ({ role: SPEAKERS[from] ?? from, content: value })),
  ]),
);
const FIELDS = { messages: chat, conversations: chat, text: z.string(), content: z.string() };

export function documentOf(row: unknown, where: string): Document {
  if (typeof row === 'string') return row;
  for (const [field, schema] of Object.entries(FIELDS)) {
    const { data } = schema.safeParse(Object(row)[field]);
    if (data !== undefined) return data;
  }
  const found = listOf(Object.keys(Object(row))) || 'none';
  throw modelError(
    `${where} has no text. It needs one of the fields ${Object.keys(FIELDS).join(', ')}, and has ${found}.`,
  );
}

export function jsonLines(text: string, location: string): Document[] {
  return text.split('\n').flatMap((line, index) => {
    const where = `Line ${index + 1} of ${location}`;
    return line.trim() ? [documentOf(parseJson(line, where), where)] : [];
  });
}

async function readStart(file: InputFile, bytes: number) {
  const isWhole = bytes >= file.size;
  const start = await file.read(0, Math.min(bytes, file.size));
  refuseLfsPointer(file, start);
  const text = decodeText(start, file.location, !isWhole);
  if (text.includes('\0')) throw modelError(`${file.location} is not text. Give UTF-8 text, JSON lines or parquet.`);
  return { text: text.replaceAll('\r\n', '\n'), isWhole };
}

async function readParquet(file: InputFile, bytes: number): ReturnType<Corpus> {
  const [{ parquetMetadataAsync, parquetReadObjects, parquetSchema }, { compressors }] = await Promise.all([
    import('hyparquet'),
    import('hyparquet-compressors'),
  ]);
  const slice = async (start: number, end = file.size) => (await file.read(start, end - start)).slice().buffer;
  const source = { byteLength: file.size, slice };
  const documents: Document[] = [];
  try {
    const metadata = await parquetMetadataAsync(source);
    const all = parquetSchema(metadata).children.map(({ element }) => element.name);
    const columns = all.filter((name) => name in FIELDS);
    if (columns.length === 0) documentOf(Object.fromEntries(all.map((name) => [name, null])), file.location);
    let [rowStart, length] = [0, 0];
    for (const group of metadata.row_groups) {
      const rowEnd = rowStart + Number(group.num_rows);
      for (const row of await parquetReadObjects({ file: source, metadata, compressors, columns, rowStart, rowEnd })) {
        if (length > bytes) return { documents, isWhole: false };
        if (Object.values(row).some((value) => value !== null)) documents.push(documentOf(row, file.location));
        length += JSON.stringify(documents.at(-1) ?? '').length;
      }
      rowStart = rowEnd;
    }
  } catch (error) {
    if (error instanceof BitpressError) throw error;
    throw modelError(`${file.location} cannot be read as parquet: ${(error as Error).message}.`);
  }
  return { documents, isWhole: true };
}

export function corpusIn(file: InputFile): Corpus {
  if (/\.parquet$/i.test(file.name)) return (bytes) => readParquet(file, bytes);
  return async (bytes) => {
    const { text, isWhole } = await readStart(file, bytes);
    if (/\.(jsonl|ndjson)$/i.test(file.name))
      return {
        documents: jsonLines(isWhole ? text : text.slice(0, text.lastIndexOf('\n') + 1), file.location),
        isWhole,
      };
    // llama.cpp drops a file's last line break too.
    return { documents: [text.replace(/\n$/, '')], isWhole };
  };
}
