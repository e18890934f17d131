// What inspecting and verifying need to know of a tokenizer of any kind.
import type { Checkpoint } from '../../checkpoint/checkpoint.ts';
import { arrayLength, decodeValue, type GgufMetadata, stringAt } from '../../formats/gguf/values.ts';
import type { Folder } from '../../io/folder.ts';

export interface TokenizerOutline {
  kind: string;
  /** One more than the highest id. */
  size: number;
  hasChatTemplate: boolean;
  /** Whether text is split into this token, as opposed to one that is special, added or unused. */
  isOrdinary(id: number): boolean;
}

const NORMAL = 1;

function ofGguf(metadata: GgufMetadata): TokenizerOutline | undefined {
  const [tokens, typeList] = [metadata.get('tokenizer.ggml.tokens'), metadata.get('tokenizer.ggml.token_type')];
  if (!tokens) return undefined;
  const [size, pre] = [arrayLength(tokens), stringAt(metadata, 'tokenizer.ggml.pre')];
  let types: unknown[] | undefined;
  return {
    kind: `${stringAt(metadata, 'tokenizer.ggml.model')}${pre && pre !== 'default' ? ` (${pre})` : ''}`,
    size,
    hasChatTemplate: metadata.has('tokenizer.chat_template'),
    isOrdinary(id) {
      types ??= typeList ? [decodeValue(typeList)].flat() : [];
      return id < size && (types[id] ?? NORMAL) === NORMAL;
    },
  };
}

/** Marks such as [PAD], <unk> and <|reserved_7|>, where nothing else flags them. */
const LOOKS_MARKED = /^(<.+>|\[.+\])$/s;

async function readTokens(
  folder: Folder,
): Promise<{ kind: string; ids: [string, unknown][]; added: unknown[] } | undefined> {
  const { readFields, readSideFile, readText } = await import('../../io/text.ts');
  const numbered = (tokens: string[]) => tokens.map((token, id): [string, number] => [token, id]);
  const [json, pieces, table, lines] = ['tokenizer.json', 'tokenizer.model', 'vocab.json', 'vocab.txt'].map((name) =>
    folder.spelling(name),
  );
  if (json) {
    const { model, added_tokens: added } = await readFields(folder.require(json));
    const { type = 'BPE', vocab } = Object(model);
    const ids = Array.isArray(vocab)
      ? numbered(vocab.map((entry) => String(entry?.[0])))
      : Object.entries(Object(vocab));
    return { kind: String(type), ids, added: Array.isArray(added) ? added.map((token) => token?.id) : [] };
  }
  if (table) return { kind: 'BPE', ids: Object.entries(await readFields(folder.require(table))), added: [] };
  if (lines)
    return {
      kind: 'WordPiece',
      ids: numbered((await readText(folder.require(lines))).trimEnd().split(/\r?\n/)),
      added: [],
    };
  if (!pieces) return undefined;
  const { parseSentencePiece } = await import('../../formats/sentencepiece.ts');
  const model = parseSentencePiece(await readSideFile(folder.require(pieces)), `${folder.label}/${pieces}`);
  return { kind: 'SentencePiece', ids: numbered(model.pieces.map(({ text }) => text)), added: [] };
}

export async function outlineTokenizer({ metadata, folder }: Checkpoint): Promise<TokenizerOutline | undefined> {
  if (metadata) return ofGguf(metadata);
  const tokens = await readTokens(folder);
  if (!tokens) return undefined;
  const { readFields } = await import('../../io/text.ts');
  const settings = folder.find('tokenizer_config.json');
  const hasChatTemplate =
    folder.names.some((name) => /^chat_template\./i.test(name)) ||
    !!(settings && (await readFields(settings)).chat_template);
  const ordinary = new Set(tokens.ids.filter(([text]) => !LOOKS_MARKED.test(text)).map(([, id]) => id));
  for (const id of tokens.added) ordinary.delete(id);
  const size = [...tokens.ids.map(([, id]) => id), ...tokens.added].reduce<number>(
    (most, id) => (typeof id === 'number' ? Math.max(most, id + 1) : most),
    0,
  );
  return { kind: tokens.kind, size, hasChatTemplate, isOrdinary: (id) => ordinary.has(id) };
}
