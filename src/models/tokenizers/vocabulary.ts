import { listOf, modelError } from '../../runtime/errors.ts';
import type { TokenizerFiles } from './files.ts';

export const TokenType = { normal: 1, unknown: 2, control: 3, userDefined: 4, unused: 5, byte: 6 } as const;

export const BYTE_TOKEN = /^<0x[0-9A-F]{2}>$/;

/** Markers that some models forget to flag as special. */
const LOOKS_SPECIAL = /^(<[|｜].*[|｜]>|<unused.*>|<pad>|<mask>|<2mass>|\[@BOS@\])$/s;
/** Twice the largest real vocabulary, and then some. */
const MOST_TOKENS = 1 << 21;

/** One token for each row of the embedding. Rows that no token claims are padding. */
export class Vocabulary {
  readonly tokens: string[];
  readonly types: number[];
  readonly scores: number[];
  readonly #beyond: string[] = [];

  constructor(rows: number) {
    if (rows > MOST_TOKENS) throw modelError(`The embedding has ${rows} rows; the limit is ${MOST_TOKENS}.`);
    this.tokens = new Array<string>(rows).fill('');
    this.types = new Array<number>(rows).fill(TokenType.unused);
    this.scores = new Array<number>(rows).fill(-10000);
  }

  set(id: number, text: string, type: number, score = 0): void {
    if (id >= this.tokens.length) {
      // Gemma 3's text-only models share a tokenizer with those that see, and have no row for its image token.
      if (text !== '<image_soft_token>') this.#beyond.push(`${JSON.stringify(text)} (${id})`);
      return;
    }
    this.tokens[id] = text;
    this.types[id] = type;
    this.scores[id] = score;
  }

  /** Lays the added tokens over the rest and names the padding. */
  complete({ added, folder }: TokenizerFiles): void {
    for (const [id, { content, special }] of added) {
      if (this.tokens[id] === content && this.types[id] === TokenType.unknown) continue;
      if (special || LOOKS_SPECIAL.test(content)) this.set(id, content, TokenType.control, -1000);
      else this.set(id, content.replaceAll('▁', ' '), TokenType.userDefined, -1000);
    }
    if (this.#beyond.length > 0) {
      throw modelError(
        `The tokenizer of ${folder.label} has tokens beyond the embedding's ${this.tokens.length} rows: ` +
          `${listOf([...new Set(this.#beyond)])}. Remove them from the tokenizer's files, or call ` +
          'resize_token_embeddings(len(tokenizer)) on the model and save it again.',
      );
    }
    const seen = new Set<string>();
    for (const [id, text] of this.tokens.entries()) {
      if (text === '') this.tokens[id] = `[PAD${id}]`;
      else if (seen.has(text)) {
        throw modelError(
          `The tokenizer of ${folder.label} gives ${JSON.stringify(text)} two ids, which llama.cpp cannot load. Rename token ${id}.`,
        );
      }
      seen.add(text);
    }
  }
}
