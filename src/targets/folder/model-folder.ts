import { type Folder, MODEL_SUBFOLDER } from '../../io/folder.ts';
import { readSideFile } from '../../io/text.ts';
import { modelError } from '../../runtime/errors.ts';
import type { Context } from '../../runtime/events.ts';
import { MiB, sum } from '../../runtime/sizes.ts';
import type { Component } from '../../sources/component.ts';
import type { Source } from '../../sources/source.ts';

/** A model as the folder targets see it. */
export interface ModelFolder {
  components: Component[];
  /** By path within the folder. */
  sideFiles: Map<string, Uint8Array>;
  isPipeline: boolean;
}

/** Tokenizers, processors, templates, code, cards and licences. */
const SIDE_FILE = /(\.(json|txt|model|jinja|md|py|tiktoken|spm|vocab|codes)|(^|\/)(licen[sc]e|notice|copying)[^/]*)$/i;
/** Indexes, which are always written afresh, what describes training, and hidden files. */
const NEVER_CARRIED = /\.index(\.\w+)?\.json$|(^|\/)(\.|(trainer_state|manifest)\.json$)/i;
/** What describes how the old weights were stored. */
const ABOUT_STORAGE = /(^|\/)(quantize|quantization|hf_quant|adapter)_config\.json$/i;
const MOST_SIDE_BYTES = 160 * MiB;

/** transformers looks for its files by their exact names, which are in lower case. */
const STANDARD_NAME =
  /^(.*config|tokenizer|vocab|merges|added_tokens|special_tokens_map|chat_template|model_index)\.\w+$/i;

/** The files beside a model's weights that `keeps`, by their paths. */
export async function sideFilesOf(
  folder: Folder,
  isPipeline: boolean,
  keeps: (name: string) => boolean,
): Promise<Map<string, Uint8Array>> {
  const deepest = (name: string) => (isPipeline || MODEL_SUBFOLDER.test(name) ? 2 : 1);
  const isWanted = (name: string) =>
    name.split('/').length <= deepest(name) && SIDE_FILE.test(name) && !NEVER_CARRIED.test(name) && keeps(name);
  const files = folder.names.filter(isWanted).map((name) => [name, folder.require(name)] as const);
  if (sum(files, ([, { size }]) => size) > MOST_SIDE_BYTES) {
    const [largest] = files.toSorted(([, a], [, b]) => b.size - a.size)[0] ?? [];
    throw modelError(
      `The side files of ${folder.label} are above the limit of 160 MiB. Move those that are no part of the model, such as ${largest}.`,
    );
  }
  const sideFiles = new Map<string, Uint8Array>();
  for (const [name, file] of files) {
    const bytes = await readSideFile(file);
    // Python's JSON reader stops at a byte-order mark.
    const start =
      /\.(json|txt|jinja)$/i.test(name) && Buffer.from(bytes.subarray(0, 3)).toString() === '\ufeff' ? 3 : 0;
    sideFiles.set(
      name.replace(/[^/]+$/, (own) => (STANDARD_NAME.test(own) ? own.toLowerCase() : own)),
      bytes.subarray(start),
    );
  }
  return sideFiles;
}

export async function modelFolderOf(source: Source, context: Context): Promise<ModelFolder> {
  const rewritten = new Set(source.components.map(({ path }) => `${path}config.json`.toLowerCase()));
  const keeps = (name: string) => !ABOUT_STORAGE.test(name) && !rewritten.has(name.toLowerCase());
  if (!source.gguf) return { ...source, sideFiles: await sideFilesOf(source.folder, source.isPipeline, keeps) };
  const { component, sideFiles } = await (await import('../../sources/from-gguf.ts')).fromGguf(source.gguf, context);
  return { components: [component], sideFiles, isPipeline: false };
}
