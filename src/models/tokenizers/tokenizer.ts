import { gguf } from '../../formats/gguf/values.ts';
import type { Folder } from '../../io/folder.ts';
import { modelError, usageError } from '../../runtime/errors.ts';
import type { Model } from '../model.ts';
import { describeByteLevel, describeGemma4 } from './byte-level.ts';
import { describeChatTemplates } from './chat-templates.ts';
import { readTokenizerFiles, type TokenizerFiles } from './files.ts';
import { describeSentencePiece } from './sentencepiece.ts';
import { describeSpecialTokens } from './special-tokens.ts';
import { TokenType, Vocabulary } from './vocabulary.ts';
import { describeWordPiece } from './wordpiece.ts';

/** Gemma 4's markers that a chat's parser must see, though the tokenizer calls them special. */
const PRINTED_MARKERS = /^<(\|(channel|tool_call|tool_response|"\|)|(channel|tool_call|tool_response)\|)>$/;

function kindOf({ json, folder }: TokenizerFiles, architecture: string) {
  const has = (name: string) => folder.spelling(name) !== undefined;
  if (!json && !(architecture === 'bert' ? has('vocab.txt') : has('tokenizer.model') || has('vocab.json'))) {
    throw modelError(
      `${folder.label} has no tokenizer. Put tokenizer.json, tokenizer.model, vocab.txt, or vocab.json with merges.txt beside the weights.`,
    );
  }
  if (architecture === 'bert') return 'WordPiece';
  if (json?.model.type === 'WordPiece')
    throw modelError(`${folder.label} has a WordPiece tokenizer, which llama.cpp's ${architecture} cannot use.`);
  if (
    !(json ? json.model.byte_fallback && json.model.vocab.some(([text]) => text === '<0x00>') : has('tokenizer.model'))
  )
    return 'byte-level';
  return json && architecture === 'gemma4' ? 'Gemma 4' : 'SentencePiece';
}

/** The tokenizer as GGUF keys: those under `tokenizer.ggml.`, and the chat templates under `tokenizer.`. */
export async function describeTokenizer(folder: Folder, model: Model, preTokenizer: string | undefined) {
  const files = await readTokenizerFiles(folder);
  const kind = kindOf(files, model.architecture);
  if (kind !== 'byte-level' && preTokenizer)
    throw usageError(`--pre-tokenizer does not apply: this model has a ${kind} tokenizer.`);

  const vocabulary = new Vocabulary(model.vocabularySize);
  const keys = await {
    'byte-level': () => describeByteLevel(files, vocabulary, model.architecture, preTokenizer),
    SentencePiece: () => describeSentencePiece(files, vocabulary),
    'Gemma 4': () => describeGemma4(files, vocabulary),
    WordPiece: () =>
      describeWordPiece(
        files,
        vocabulary,
        model.tensors.find(({ name }) => name === 'token_types.weight')?.shape[0] ?? 2,
      ),
  }[kind]();
  vocabulary.complete(files);
  for (const [id, { content }] of kind === 'Gemma 4' ? files.added : [])
    if (PRINTED_MARKERS.test(content)) vocabulary.types[id] = TokenType.userDefined;
  const special = describeSpecialTokens(files, model.config, vocabulary, kind);
  const tables = {
    tokens: gguf.strings(vocabulary.tokens),
    token_type: gguf.i32s(vocabulary.types),
    scores: kind === 'SentencePiece' ? gguf.f32s(vocabulary.scores) : undefined,
  };
  return { ggml: { ...keys, ...tables, ...special }, templates: await describeChatTemplates(files) };
}
