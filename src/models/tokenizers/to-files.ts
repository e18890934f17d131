// A GGUF file's tokenizer as the files that transformers reads.
import { decodeValue, type GgufMetadata, stringAt } from '../../formats/gguf/values.ts';
import { modelError } from '../../runtime/errors.ts';
import { preTokenizerSteps } from './pre-tokenizer.ts';
import { TokenType } from './vocabulary.ts';

/** SentencePiece keeps scores, not merges: every way to form a token from two others is one, best score first. */
function mergesFromScores(vocab: Map<string, number>, scores: number[], types: number[]): string[][] {
  const merges = [...vocab].flatMap(([token, id]) => {
    const characters = types[id] === TokenType.normal ? [...token] : [];
    const cuts = characters
      .slice(1)
      .map((_, at) => [characters.slice(0, at + 1).join(''), characters.slice(at + 1).join('')]);
    return cuts
      .filter((pair) => pair.every((side) => vocab.has(side)))
      .map((pair) => ({ pair, score: scores[id] ?? 0 }));
  });
  return merges.sort((a, b) => b.score - a.score).map(({ pair }) => pair);
}

const SPACE_MARK = { type: 'Replace', pattern: { String: ' ' }, content: '▁' };

function sentencePieceSteps(addsSpace: boolean) {
  const decoders = [
    { type: 'Replace', pattern: { String: '▁' }, content: ' ' },
    { type: 'ByteFallback' },
    { type: 'Fuse' },
  ];
  return {
    normalizer: {
      type: 'Sequence',
      normalizers: [...(addsSpace ? [{ type: 'Prepend', prepend: '▁' }] : []), SPACE_MARK],
    },
    decoder: {
      type: 'Sequence',
      decoders: [...decoders, ...(addsSpace ? [{ type: 'Strip', content: ' ', start: 1, stop: 0 }] : [])],
    },
  };
}

function framing(before: string | undefined, after: string | undefined, vocab: Map<string, number>) {
  const markers = [before, after].filter((text) => text !== undefined);
  const marker = (id: string | undefined) => (id === undefined ? [] : [{ SpecialToken: { id, type_id: 0 } }]);
  const around = (id: string) => [...marker(before), { Sequence: { id, type_id: 0 } }, ...marker(after)];
  const special = markers.map((id) => [id, { id, ids: [vocab.get(id)], tokens: [id] }]);
  return {
    type: 'TemplateProcessing',
    single: around('A'),
    pair: [...around('A'), ...around('B')],
    special_tokens: Object.fromEntries(special),
  };
}

/** The contents of tokenizer.json and tokenizer_config.json. */
export function tokenizerOf(metadata: GgufMetadata, label: string) {
  const read = <T>(key: string) => {
    const value = metadata.get(`tokenizer.${key}`);
    return (value && decodeValue(value)) as T | undefined;
  };
  const [kind, pre = 'default'] = [read<string>('ggml.model'), read<string>('ggml.pre')];
  const [tokens, types = []] = [read<string[]>('ggml.tokens'), read<number[]>('ggml.token_type')];
  const splitter = kind === 'gpt2' ? preTokenizerSteps(pre) : undefined;
  if (!Array.isArray(tokens) || (kind !== 'llama' && !splitter))
    throw modelError(`The tokenizer of ${label} (${kind}, ${pre}) cannot be written for transformers.`);

  const vocab = new Map(
    tokens.flatMap((token, id) =>
      types[id] === TokenType.unused && token === `[PAD${id}]` ? [] : [[token, id] as const],
    ),
  );
  const ids = {
    bos: read<number>('ggml.bos_token_id'),
    eos: read<number>('ggml.eos_token_id'),
    unk: read<number>('ggml.unknown_token_id'),
    pad: read<number>('ggml.padding_token_id'),
  };
  const [bos, eos, unk, pad] = Object.values(ids).map((id) => tokens[id ?? -1]);
  const isAdded = (id: number) =>
    [TokenType.unknown, TokenType.control, TokenType.userDefined].some((type) => type === types[id]);
  const addsBos = read<boolean>('ggml.add_bos_token') ?? (splitter ? splitter.wholeWords : true);
  const byteLevel = { type: 'ByteLevel', add_prefix_space: false, trim_offsets: true, use_regex: false };
  const json = {
    version: '1.0',
    added_tokens: [...vocab]
      .filter(([, id]) => isAdded(id))
      .map(([content, id]) => {
        return {
          id,
          content,
          special: types[id] !== TokenType.userDefined,
          single_word: false,
          lstrip: false,
          rstrip: false,
          normalized: false,
        };
      }),
    ...(splitter
      ? { pre_tokenizer: { type: 'Sequence', pretokenizers: [...splitter.steps, byteLevel] }, decoder: byteLevel }
      : sentencePieceSteps(read<boolean>('ggml.add_space_prefix') ?? true)),
    post_processor: framing(addsBos ? bos : undefined, read<boolean>('ggml.add_eos_token') ? eos : undefined, vocab),
    model: {
      type: 'BPE',
      ...(splitter ? { ignore_merges: splitter.wholeWords } : { byte_fallback: true, fuse_unk: true, unk_token: unk }),
      vocab: Object.fromEntries(vocab),
      merges: splitter
        ? (read<string[]>('ggml.merges') ?? [])
        : mergesFromScores(vocab, read<number[]>('ggml.scores') ?? [], types),
    },
  };
  const settings = {
    tokenizer_class: 'PreTrainedTokenizerFast',
    bos_token: bos,
    eos_token: eos,
    unk_token: unk,
    pad_token: pad,
  };
  return { json, settings, ids, addsBos };
}

/** File contents by name, and the special ids that config.json repeats. */
export function tokenizerFiles(metadata: GgufMetadata, label: string) {
  const { json, settings, ids } = tokenizerOf(metadata, label);
  const files = new Map([
    ['tokenizer.json', JSON.stringify(json)],
    ['tokenizer_config.json', JSON.stringify(settings, null, 2)],
  ]);
  for (const key of metadata.keys()) {
    const [found, name] = /^tokenizer\.chat_template(?:\.(\w+))?$/.exec(key) ?? [];
    if (found)
      files.set(
        name ? `additional_chat_templates/${name}.jinja` : 'chat_template.jinja',
        stringAt(metadata, key) ?? '',
      );
  }
  return {
    files,
    ids: { bos_token_id: ids.bos ?? null, eos_token_id: ids.eos ?? null, pad_token_id: ids.pad ?? null },
  };
}
