import type { GgufMetadata } from '../../formats/gguf/values.ts';
import type { InputFile } from '../../io/input-file.ts';
import { findPlace } from '../../io/place.ts';
import { isStreamed } from '../../io/streamed-file.ts';
import { modelError, usageError } from '../../runtime/errors.ts';
import { type Context, notify } from '../../runtime/events.ts';
import { KiB, MiB } from '../../runtime/sizes.ts';
import { MOST_TOKENS } from '../settings.ts';
import { builtInCorpus } from './built-in.ts';
import { type Corpus, corpusIn } from './documents.ts';
import { textEncoder } from './encoder.ts';

export interface Text {
  /** What outputs call it: never a path. */
  name: string;
  corpus: Corpus;
  file?: InputFile;
}

const MOST_BYTES = 32 * MiB;
/** The last tokens of a text that was cut may not be those of the whole. */
const MARGIN_TOKENS = 64;

/** A file, `datasets/owner/name:file` on the Hub, or else the built-in text. */
export async function openText(
  address: string | undefined,
  context: Context,
  resources: AsyncDisposableStack,
): Promise<Text> {
  if (address === undefined) return { name: 'built-in', corpus: builtInCorpus };
  const { folder, file: name } = await findPlace(address, context, resources);
  if (!name)
    throw usageError(
      `--text needs one file, and ${address} is not one. On the Hub, give datasets/owner/name:path/to/file.`,
    );
  return textIn(folder.require(name));
}

export const textIn = (file: InputFile): Text => ({
  name: file.name,
  corpus: corpusIn(isStreamed(file) ? file.inRanges() : file),
  file,
});

/** Up to `chunks` whole chunks, or all that the text has. Only as much of it is read as they need. */
export async function readChunks(
  { name, corpus }: Text,
  model: { name: string; metadata: GgufMetadata },
  size: { context: number; chunks: number | undefined },
  context: Context,
): Promise<Uint32Array> {
  const encoder = textEncoder(model.metadata, model.name);
  const wanted = size.chunks ? size.chunks * size.context : MOST_TOKENS;
  for (let bytes = 5 * wanted + 16 * KiB; ; bytes *= 2) {
    const { documents, isWhole } = await corpus(Math.min(bytes, MOST_BYTES));
    if (!isWhole && (bytes >= 2 * MOST_BYTES || !size.chunks))
      throw usageError(
        `${name} is too long to use whole: the limit is ${MOST_TOKENS} tokens. Say how much of it to use, with --chunks.`,
      );
    const all = encoder.encode(documents);
    if (!isWhole && all.length < wanted + MARGIN_TOKENS) continue;
    const chunks = Math.floor(Math.min(wanted, all.length) / size.context);
    if (chunks === 0)
      throw modelError(
        `${name} has ${all.length} tokens, and one chunk takes ${size.context}. Give more text, or a shorter --context.`,
      );
    if (chunks < (size.chunks ?? 0))
      notify(context, `${name} has only ${chunks} chunks of ${size.context} tokens, not ${size.chunks}.`);
    const tokens = all.slice(0, chunks * size.context);
    if (encoder.bos !== undefined) for (let at = 0; at < tokens.length; at += size.context) tokens[at] = encoder.bos;
    return tokens;
  }
}
