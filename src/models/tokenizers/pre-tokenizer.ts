// llama.cpp has its splitters compiled in and picks one by name. The name is found here from the
// splitting rules themselves, so a new vocabulary with known rules needs no new code.
import { flatten, type Step, type TokenizerJson } from './files.ts';

const CONTRACTIONS = "'s|'t|'re|'ve|'m|'ll|'d";
const SPACES = String.raw`\s*[\r\n]+|\s+(?!\S)|\s+`;
const GPT2 = String.raw`${CONTRACTIONS}| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+`;
const PUNCTUATION = 'Punctuation Contiguous';
const DIGIT = String.raw`\p{N}`;
const UP_TO_3_DIGITS = String.raw`\p{N}{1,3}`;

const letterRuns = (digits: string, letter = String.raw`\p{L}`, marks = '') =>
  String.raw`(?i:${CONTRACTIONS})|[^\r\n\p{L}\p{N}]?${letter}+|${digits}| ?[^\s\p{L}${marks}\p{N}]+[\r\n]*|${SPACES}`;

function casedWords(suffix: string, digits: string): string {
  const lead = String.raw`[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]`;
  const lower = String.raw`[\p{Ll}\p{Lm}\p{Lo}\p{M}]`;
  return String.raw`${lead}*${lower}+${suffix}|${lead}+${lower}*${suffix}|${digits}| ?[^\s\p{L}\p{N}]+[\r\n/]*|${SPACES}`;
}

interface Splitter {
  name: string;
  patterns: string[];
  /** Set where two names differ only in whether a whole word is looked up before merging. */
  wholeWords?: boolean;
}

const SPLITTERS: Splitter[] = [
  { name: 'gpt-2', patterns: [GPT2] },
  { name: 'smollm', patterns: [DIGIT, GPT2] },
  { name: 'llama-bpe', patterns: [letterRuns(UP_TO_3_DIGITS)], wholeWords: true },
  { name: 'dbrx', patterns: [letterRuns(UP_TO_3_DIGITS)], wholeWords: false },
  { name: 'qwen2', patterns: [letterRuns(DIGIT)] },
  { name: 'qwen35', patterns: [letterRuns(DIGIT, String.raw`[\p{L}\p{M}]`, String.raw`\p{M}`)] },
  { name: 'gpt-4o', patterns: [casedWords(`(?i:${CONTRACTIONS})?`, UP_TO_3_DIGITS)] },
  { name: 'tekken', patterns: [casedWords('', DIGIT)] },
  {
    name: 'deepseek-v3',
    patterns: [
      UP_TO_3_DIGITS,
      '[一-龥\u3040-ゟ゠-ヿ]+',
      String.raw`[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_${'`'}{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*|${SPACES}`,
    ],
  },
  {
    name: 'deepseek-coder',
    patterns: [String.raw`[\r\n]`, String.raw`\s?\p{L}+`, String.raw`\s?\p{P}+`, '[一-龥\u0800-一가-\ud7ff]+', DIGIT],
  },
  { name: 'falcon', patterns: [PUNCTUATION, GPT2, '[0-9][0-9][0-9]'] },
];

/** One spelling for patterns that match the same text. */
function canonical(pattern: string): string {
  return pattern
    .replaceAll('\r', String.raw`\r`)
    .replaceAll('\n', String.raw`\n`)
    .replaceAll('{1}', '')
    .replace(/(?<!\\)([?*+]|\d\})\+/g, '$1')
    .replace("(?:'[sS]|'[tT]|'[rR][eE]|'[vV][eE]|'[mM]|'[lL][lL]|'[dD])", `(?i:${CONTRACTIONS})`)
    .replace("'(?i:[sdmt]|ll|ve|re)", `(?i:${CONTRACTIONS})`)
    .replace("'(?:[sdmt]|ll|ve|re)", CONTRACTIONS)
    .replace(String.raw`\s*[\r\n]|`, String.raw`\s*[\r\n]+|`);
}

/** A step as the patterns that it isolates. Anything else is described in words, and so matches nothing. */
function patternsOf(step: Step): string[] {
  const regex = (step.pattern as { Regex?: unknown } | undefined)?.Regex;
  // Keeping only the matches of a pattern that matches everything is the same as isolating them.
  const isolates = step.behavior === 'Isolated' || (step.behavior === 'Removed' && step.invert === true);
  if (step.type === 'Split' && typeof regex === 'string' && isolates) return [canonical(regex)];
  if (step.type === 'ByteLevel' && !step.add_prefix_space) return step.use_regex === false ? [] : [GPT2];
  if (step.type === 'Digits') return [step.individual_digits ? DIGIT : `${DIGIT}+`];
  if (step.type === 'Punctuation') return [`Punctuation ${step.behavior}`];
  return [JSON.stringify(step)];
}

/** The tokenizer's rules as text, and llama.cpp's name for them if it has one. */
export function identifySplitter(json: TokenizerJson): { rules: string[]; name: string | undefined } {
  // llama.cpp normalizes nothing. NFC is let through because nearly all text is in that form already.
  const normalizers = flatten(json.normalizer).filter(({ type }) => type !== 'NFC');
  const rules = [
    ...normalizers.map((step) => JSON.stringify(step)),
    ...flatten(json.pre_tokenizer).flatMap(patternsOf),
  ];
  const match = SPLITTERS.find(
    ({ patterns, wholeWords = json.model.ignore_merges }) =>
      patterns.join('\n') === rules.join('\n') && wholeWords === json.model.ignore_merges,
  );
  return { rules, name: match?.name };
}

/** The reverse: tokenizer.json's steps for one of llama.cpp's names. */
export function preTokenizerSteps(name: string): { steps: Step[]; wholeWords: boolean } | undefined {
  const splitter = SPLITTERS.find((candidate) => candidate.name === (name === 'command-r' ? 'smollm' : name));
  const stepOf = (Regex: string): Step =>
    Regex === PUNCTUATION
      ? { type: 'Punctuation', behavior: 'Contiguous' }
      : { type: 'Split', pattern: { Regex }, behavior: 'Isolated', invert: false };
  return splitter && { steps: splitter.patterns.map(stepOf), wholeWords: splitter.wholeWords ?? name === 'tekken' };
}
