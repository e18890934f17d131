// The command line that does what a call's options say, fit to be shown to others.
import { Command, type Option } from 'commander';
import { addQuantizeCommand } from '../cli/commands/quantize.ts';
import { addRunningCommands } from '../cli/commands/running.ts';
import { append } from '../cli/verb.ts';

export type ReportedVerb = 'quantize' | 'eval';

const HIDDEN = '***';
/** By how a name ends, so that `tokenEmbeddingType` is none. */
const SECRET_NAME = /(token|pass(word|wd)?|secret|api_?key|auth|sig(nature)?)$/i;

function withoutSecrets(word: string): string {
  return (
    word
      // Up to the last @, since a password may hold one; and the user too, since that may be a token.
      .replace(/(?<=:\/\/).*@/s, `${HIDDEN}@`)
      .replace(/(?<=:\/\/.*[?&#])([\w.-]+)=[^&]*/g, (pair, name) =>
        SECRET_NAME.test(name) ? `${name}=${HIDDEN}` : pair,
      )
      .replace(/\bhf_[A-Za-z0-9]{30,}/g, HIDDEN)
  );
}

const quoted = (word: string) =>
  /^[\w@%+:,./-][\w@%+=:,./-]*$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;

/** The command line's own definitions say which flags repeat and which are negated, so no list of them is kept here. */
function flagsOf(verb: ReportedVerb): Map<string, Option> {
  const program = new Command();
  for (const add of [addQuantizeCommand, addRunningCommands]) add(program);
  const options = program.commands.find((command) => command.name() === verb)?.options ?? [];
  return new Map(options.map((option) => [option.attributeName(), option]));
}

/** One text for each time that the flag is given. */
function valuesOf(value: unknown, option: Option | undefined): string[] {
  if (Array.isArray(value))
    return option?.parseArg === append || value.length === 0 ? value.map(String) : [value.join(',')];
  if (typeof value !== 'object') return [String(value)];
  return Object.entries(value as object).flatMap(([field, setting]) =>
    setting === undefined ? [] : `${field}=${JSON.stringify(setting)}`,
  );
}

function wordsOf(name: string, value: unknown, option: Option | undefined): string[] {
  const isSetting = value !== undefined && value !== null && typeof value !== 'function';
  const isSecret = typeof value === 'string' && SECRET_NAME.test(name);
  if (!isSetting || value instanceof AbortSignal || isSecret) return [];
  const flag = option?.long ?? `--${name.replace(/[A-Z]/g, (letter) => `-${letter.toLowerCase()}`)}`;
  if (typeof value === 'boolean') return value === !option?.negate ? [flag] : [];
  return valuesOf(value, option)
    .map(withoutSecrets)
    .flatMap((text) => (text.startsWith('-') ? `${flag}=${text}` : [flag, text]));
}

export function commandLine(
  verb: ReportedVerb,
  { source, ...options }: { source: string | readonly string[] },
): string {
  const flags = flagsOf(verb);
  const sources = [source].flat().map((path) => withoutSecrets(path.startsWith('-') ? `./${path}` : path));
  const settings = Object.entries(options).flatMap(([name, value]) => wordsOf(name, value, flags.get(name)));
  return ['bitpress', verb, ...sources, ...settings].map(quoted).join(' ');
}
