import { basename } from 'node:path';
import { ownerOf } from '../checkpoint/names.ts';
import { valueFromText } from '../formats/gguf/from-text.ts';
import { parsePythonJson } from '../formats/python-json.ts';
import type { InputFile } from '../io/input-file.ts';
import { LocalFile } from '../io/local-file.ts';
import { readText } from '../io/text.ts';
import { usageError } from '../runtime/errors.ts';
import { type Bundle, bundleOf, isSafetensorsPath, planCopy } from '../targets/copy/bundle.ts';
import { editJsonFile, type Fields } from '../targets/copy/json-files.ts';
import { type CopyOptions, type CopyResult, inputsOf, openOne, pathFor, writeCopy } from './copying.ts';
import { checkLimits, operate, type SourceOption } from './operation.ts';

export interface EditModelOptions extends SourceOption, CopyOptions {
  /** Each is `KEY=VALUE`, or `KEY=@FILE` for a file's text: a GGUF key, a dotted field of config.json, or `chat_template`. */
  set?: readonly string[] | undefined;
  /** Keys to remove. */
  delete?: readonly string[] | undefined;
  /** Each is `OLD=NEW`, where OLD is a tensor's name or the start of some, up to a dot. */
  rename?: readonly string[] | undefined;
}

const TEMPLATE = /^(tokenizer\.)?chat_template$/;
const HEADER = /^__metadata__\./;

function sides(text: string, option: string, form: string): [string, string] {
  const [, left, right = ''] = /^([^=]+)=(.*)$/s.exec(text) ?? [];
  if (!left) throw usageError(`${option} needs ${form}, and got "${text}".`);
  return [left, right];
}

const noSuchKey = (key: string) => usageError(`--delete: there is no ${key}.`);

function jsonOf(text: string): unknown {
  try {
    return parsePythonJson(text);
  } catch {
    return text;
  }
}

function changeConfig(config: Fields, key: string, text: string | undefined): void {
  const path = key.split('.');
  const last = path.pop() as string;
  const own = (fields: Fields, name: string) => (Object.hasOwn(fields, name) ? fields[name] : undefined);
  const parent = path.reduce<unknown>((fields, name) => own(Object(fields), name), config);
  if (!(parent instanceof Object)) throw usageError(`config.json has no object at ${path.join('.')}.`);
  const old = own(parent as Fields, last);
  if (text === undefined && old === undefined) throw noSuchKey(key);
  const value = text === undefined || typeof old === 'string' ? text : jsonOf(text);
  Object.defineProperty(parent, last, { value, enumerable: true, configurable: true, writable: true });
}

/** Sets a key, or removes it if there is no text. */
function change(bundle: Bundle, key: string, text: string | undefined, hasConfig: boolean): void {
  const { metadata, sideFiles } = bundle;
  if (metadata) {
    const name = key.replace(TEMPLATE, 'tokenizer.chat_template');
    if (text !== undefined)
      metadata.set(name, valueFromText(name, TEMPLATE.test(key) ? `str:${text}` : text, metadata.get(name)));
    else if (!metadata.delete(name)) throw noSuchKey(key);
  } else if (!hasConfig || HEADER.test(key)) {
    const notes = new Map(Object.entries(bundle.notes ?? {}));
    if (text !== undefined) notes.set(key.replace(HEADER, ''), text);
    else if (!notes.delete(key.replace(HEADER, ''))) throw noSuchKey(key);
    bundle.notes = Object.fromEntries(notes);
  } else if (TEMPLATE.test(key)) {
    // A template can lie in three places, and an old one in any of them may win in some loader.
    for (const name of ['chat_template.json', 'chat_template.jinja']) sideFiles.delete(name);
    if (sideFiles.has('tokenizer_config.json'))
      editJsonFile(bundle, 'tokenizer_config.json', (fields) => delete fields.chat_template);
    if (text !== undefined) sideFiles.set('chat_template.jinja', Buffer.from(text));
  } else editJsonFile(bundle, 'config.json', (fields) => changeConfig(fields, key, text));
}

function rename(bundle: Bundle, text: string): void {
  const stated = sides(text, '--rename', 'OLD=NEW');
  // Naming a weight renames its scales too.
  const movesWeight = stated.every((name) => name.endsWith('.weight'));
  const [old = '', wanted = ''] = stated.map((name) => (movesWeight ? ownerOf(name) : name.replace(/\.$/, '')));
  const isHit = (name: string) => (movesWeight ? ownerOf(name) === old : name === old || name.startsWith(`${old}.`));
  if (!bundle.tensors.some(({ name }) => isHit(name)))
    throw usageError(`--rename: no tensor's name is or starts with ${stated[0]}.`);
  const renamed = (name: string) => (wanted + name.slice(old.length)).replace(/^\./, '');
  bundle.tensors = bundle.tensors.map((tensor) =>
    isHit(tensor.name) ? { ...tensor, name: renamed(tensor.name) } : tensor,
  );
}

/** Writes a model again with other metadata or tensor names. Every tensor keeps its bytes. */
export function edit(options: EditModelOptions): Promise<CopyResult> {
  return operate(options, async (operation) => {
    const { maxShardSize } = checkLimits(options);
    const { set = [], delete: removed = [], rename: renames = [] } = options;
    if (set.length + removed.length + renames.length === 0)
      throw usageError('Say what to change, with --set, --delete or --rename.');
    const checkpoint = await openOne(options.source, operation);
    const [bundle, path] = [await bundleOf(checkpoint), pathFor(options, checkpoint)];
    const hasConfig = bundle.sideFiles.has('config.json') && !isSafetensorsPath(path);
    const texts: InputFile[] = [];
    for (const key of removed) change(bundle, key, undefined, hasConfig);
    for (const [key, value] of set.map((text) => sides(text, '--set', 'KEY=VALUE'))) {
      const file = value.startsWith('@') ? new LocalFile(value.slice(1), basename(value)) : undefined;
      if (file) texts.push(file);
      change(bundle, key, file ? (await readText(file)).replaceAll('\r\n', '\n') : value, hasConfig);
    }
    for (const text of renames) rename(bundle, text);
    return writeCopy(
      planCopy(bundle, path, maxShardSize ?? 'as they are'),
      [...inputsOf(checkpoint), ...texts],
      options,
      operation,
    );
  });
}
