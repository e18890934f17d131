import { gguf } from '../../formats/gguf/values.ts';
import type { Folder } from '../../io/folder.ts';
import { modelError, usageError } from '../../runtime/errors.ts';
import type { Model } from '../model.ts';
import { describeByteLevel } from './byte-level.ts';
import { describeChatTemplates } from './chat-templates.ts';
import { readTokenizerFiles } from './files.ts';
import { describeSentencePiece } from './sentencepiece.ts';
import { describeSpecialTokens } from './special-tokens.ts';
import { Vocabulary } from './vocabulary.ts';

/** The tokenizer as GGUF keys: those under `tokenizer.ggml.`, and the chat templates under `tokenizer.`. */
export async function describeTokenizer(folder: Folder, model: Model, preTokenizer: string | undefined) {
  const files = await readTokenizerFiles(folder);
  const hasModelFile = folder.spelling('tokenizer.model') !== undefined;
  if (!files.json && !hasModelFile && !folder.spelling('vocab.json')) {
    throw modelError(
      `${folder.label} has no tokenizer. Put tokenizer.json, tokenizer.model, or vocab.json with merges.txt beside the weights.`,
    );
  }
  const { json } = files;
  const isSentencePiece = json ? json.model.byte_fallback && '<0x00>' in json.model.vocab : hasModelFile;
  if (isSentencePiece && preTokenizer)
    throw usageError('--pre-tokenizer does not apply: this model has a SentencePiece tokenizer.');
  const vocabulary = new Vocabulary(model.vocabularySize);
  const kind = isSentencePiece
    ? await describeSentencePiece(files, vocabulary)
    : await describeByteLevel(files, vocabulary, model.architecture, preTokenizer);
  vocabulary.complete(files);
  const special = describeSpecialTokens(files, model.config, vocabulary, isSentencePiece);
  const tables = {
    tokens: gguf.strings(vocabulary.tokens),
    token_type: gguf.i32s(vocabulary.types),
    scores: isSentencePiece ? gguf.f32s(vocabulary.scores) : undefined,
  };
  return { ggml: { ...kind, ...tables, ...special }, templates: await describeChatTemplates(files) };
}
