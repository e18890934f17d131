import { Template } from '@huggingface/jinja';
import { Tokenizer } from '@huggingface/tokenizers';
import { type GgufMetadata, stringAt } from '../../formats/gguf/values.ts';
import { tokenizerOf } from '../../models/tokenizers/to-files.ts';
import { modelError } from '../../runtime/errors.ts';
import type { Document, Message } from './documents.ts';

const PARAGRAPH = '\n\n';

/** Turns documents into a model's tokens, as llama.cpp would. */
export function textEncoder(metadata: GgufMetadata, label: string) {
  const { json, settings, ids, addsBos } = tokenizerOf(metadata, label);
  // In prose, what looks like a marker is only text.
  const make = (isChat: boolean) =>
    new Tokenizer(
      {
        normalizer: null,
        pre_tokenizer: null,
        ...json,
        added_tokens: json.added_tokens.filter(({ special }) => isChat || !special),
      },
      {},
    );
  const tokenizers = new Map<boolean, Tokenizer>();
  const encode = (text: string, isChat: boolean): number[] =>
    tokenizers.getOrInsertComputed(isChat, make).encode(text, { add_special_tokens: false }).ids;

  const source = stringAt(metadata, 'tokenizer.chat_template');
  let template: Template | undefined;
  const render = (messages: Message[]) => {
    try {
      template ??= new Template(source as string);
      // Some templates print today's date unless they are given one.
      return template.render({ messages, ...settings, add_generation_prompt: false, date_string: '1 Jan 2025' });
    } catch (error) {
      throw modelError(
        `The chat template of ${label} fails on a chat of the text: ${(error as Error).message}. Give plain text with --text.`,
      );
    }
  };

  const bos = addsBos ? ids.bos : undefined;
  return {
    bos,
    encode(documents: Document[]): Uint32Array {
      const runs: number[][] = bos === undefined ? [] : [[bos]];
      const prose: string[] = [];
      const endProse = () => prose.length > 0 && runs.push(encode(prose.splice(0).join(PARAGRAPH), false));
      for (const document of documents) {
        if (typeof document === 'string') prose.push(document);
        else if (!source) prose.push(...document.map(({ content }) => content));
        else {
          endProse();
          runs.push(encode(render(document), true));
        }
      }
      endProse();
      return Uint32Array.from(runs.flat());
    },
  };
}
