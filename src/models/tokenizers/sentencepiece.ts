import { gguf } from '../../formats/gguf/values.ts';
import { parseSentencePiece } from '../../formats/sentencepiece.ts';
import type { InputFile } from '../../io/input-file.ts';
import { readSideFile } from '../../io/text.ts';
import { modelError } from '../../runtime/errors.ts';
import type { Keys } from '../family.ts';
import { flatten, type TokenizerFiles, type TokenizerJson } from './files.ts';
import { BYTE_TOKEN, TokenType, type Vocabulary } from './vocabulary.ts';

/** Fills the vocabulary, and tells whether the model puts a space before the text. */
async function fromModelFile(file: InputFile, vocabulary: Vocabulary): Promise<boolean> {
  const model = parseSentencePiece(await readSideFile(file), file.location);
  if (!model.isBpe || model.normalizes) {
    const found = model.isBpe ? 'normalizes text first' : 'is not a BPE model';
    throw modelError(`${file.location} ${found}, so llama.cpp would split text differently for this family.`);
  }
  for (const [id, { text, type, score }] of model.pieces.entries()) vocabulary.set(id, text, type, score);
  return model.addsDummyPrefix;
}

/** llama.cpp merges by score, so each token's score is made from the rank of the first merge that forms it. */
function fromMerges({ vocab, merges, unk_token: unknown }: TokenizerJson['model'], vocabulary: Vocabulary): void {
  const ranks = new Map<string, number>();
  for (const merge of merges)
    ranks.getOrInsert(typeof merge === 'string' ? merge.replace(' ', '') : merge.join(''), ranks.size);
  for (const [text, id] of vocab) {
    const type = text === unknown ? TokenType.unknown : BYTE_TOKEN.test(text) ? TokenType.byte : TokenType.normal;
    vocabulary.set(id, text, type, -(ranks.get(text) ?? ranks.size));
  }
}

function jsonAddsSpace(json: TokenizerJson, label: string): boolean {
  const steps = [...flatten(json.normalizer), ...flatten(json.pre_tokenizer)];
  const foreign = steps.find(({ type }) => !['Prepend', 'Replace', 'Metaspace', 'Split', 'NFC'].includes(type));
  if (foreign)
    throw modelError(`The tokenizer of ${label} has a ${foreign.type} step, which llama.cpp's SentencePiece lacks.`);
  return steps.some(
    (step) =>
      step.type === 'Prepend' ||
      (step.type === 'Metaspace' && step.prepend_scheme !== 'never' && step.add_prefix_space !== false),
  );
}

/** SentencePiece's kind of BPE: merges over characters, with ▁ for a space and single bytes as a last resort. */
export async function describeSentencePiece(files: TokenizerFiles, vocabulary: Vocabulary): Promise<Keys> {
  const { json, settings, folder } = files;
  let addsSpace: boolean;
  // Tools that extend a vocabulary update tokenizer.json and leave tokenizer.model as it was.
  if (json) {
    fromMerges(json.model, vocabulary);
    addsSpace = jsonAddsSpace(json, folder.label);
  } else {
    const byModel = await fromModelFile(folder.require('tokenizer.model'), vocabulary);
    addsSpace = settings.add_prefix_space ?? byModel;
  }
  return { model: gguf.string('llama'), pre: gguf.string('default'), add_space_prefix: gguf.bool(addsSpace) };
}
