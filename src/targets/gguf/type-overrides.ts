import { basename } from 'node:path';
import { hasKernels, isTypeName, type TypeName } from '../../codecs/types.ts';
import { LocalFile } from '../../io/local-file.ts';
import { usageError } from '../../runtime/errors.ts';
import { userPattern } from '../../runtime/patterns.ts';
import type { Source } from '../../sources/source.ts';

/** llama-quantize's ways to depart from a preset's mix. */
export interface TypeOptions {
  /** Give every matrix the preset's base type. */
  pure?: boolean | undefined;
  /** Each is `PATTERN=TYPE`, with a regular expression for part of a tensor's name. The first match wins. */
  tensorType?: readonly string[] | undefined;
  /** A file of more of those, with white space between them. */
  tensorTypeFile?: string | undefined;
  outputTensorType?: string | undefined;
  tokenEmbeddingType?: string | undefined;
  /** Leave `output.weight` in the source's type. */
  leaveOutputTensor?: boolean | undefined;
}

export interface TypeOverrides {
  pure?: boolean | undefined;
  leaveOutputTensor?: boolean | undefined;
  head?: TypeName | undefined;
  embedding?: TypeName | undefined;
  byName(name: string): TypeName | undefined;
}

function typeNamed(text: string, option: string): TypeName {
  const name = text.toUpperCase();
  if (isTypeName(name) && hasKernels(name)) return name;
  throw usageError(`${option}: "${text}" is not a tensor type. Choose one such as q8_0, q4_k, iq4_xs or f16.`);
}

function parseRule(rule: string): { pattern: RegExp; type: TypeName } {
  const [, source, type = ''] = /^(.+)=([^=]*)$/.exec(rule) ?? [];
  if (!source) throw usageError(`--tensor-type needs PATTERN=TYPE, as in attn_q=q8_0, and got "${rule}".`);
  return { pattern: userPattern(source, '--tensor-type'), type: typeNamed(type, '--tensor-type') };
}

export async function readTypeOverrides(options: TypeOptions, source: Source, names: string[]): Promise<TypeOverrides> {
  const { tensorType = [], tensorTypeFile: path, outputTensorType: head, tokenEmbeddingType: embedding } = options;
  const listed = path
    ? await (await import('../../io/text.ts')).readText(source.include(new LocalFile(path, basename(path))))
    : '';
  const rules = [...tensorType, ...listed.split(/\s+/).filter(Boolean)].map(parseRule);
  const idle = rules.find(({ pattern }) => !names.some((name) => pattern.test(name)));
  if (idle) throw usageError(`--tensor-type: "${idle.pattern.source}" matches no tensor. --dry-run lists their names.`);
  return {
    pure: options.pure,
    leaveOutputTensor: options.leaveOutputTensor,
    head: head === undefined ? undefined : typeNamed(head, '--output-tensor-type'),
    embedding: embedding === undefined ? undefined : typeNamed(embedding, '--token-embedding-type'),
    byName: (name) => rules.find(({ pattern }) => pattern.test(name))?.type,
  };
}
