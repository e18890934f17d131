import { readdirSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { listOf, modelError } from '../runtime/errors.ts';
import type { InputFile } from './input-file.ts';
import { LocalFile } from './local-file.ts';

/** The files of a model, on disk or on the Hub. Only listed names can be opened, so none leads outside. */
export class Folder {
  /** The folder as the user would name it. */
  readonly label: string;
  /** Paths within the folder, with forward slashes. */
  readonly names: readonly string[];
  /** Every file opened so far: the job's inputs. */
  readonly opened = new Map<string, InputFile>();
  readonly #byLowerCase: Map<string, string[]>;
  readonly #open: (name: string) => InputFile;

  constructor(label: string, names: readonly string[], open: (name: string) => InputFile) {
    this.label = label;
    this.names = names.toSorted();
    this.#byLowerCase = Map.groupBy(this.names, (name) => name.toLowerCase());
    this.#open = open;
  }

  /** The name as the folder spells it. Letter case counts only when it tells two files apart. */
  spelling(name: string): string | undefined {
    const matches = this.#byLowerCase.get(name.toLowerCase()) ?? [];
    if (matches.includes(name)) return name;
    if (matches.length > 1) throw modelError(`${this.label} holds ${listOf(matches)}. Keep one of them.`);
    return matches[0];
  }

  find(name: string): InputFile | undefined {
    const spelled = this.spelling(name);
    return spelled === undefined ? undefined : this.opened.getOrInsertComputed(spelled, this.#open);
  }

  /** A subfolder, whose opened files count as this folder's too. */
  within(name: string): Folder {
    const inner = this.names.filter((path) => path.startsWith(`${name}/`)).map((path) => path.slice(name.length + 1));
    return new Folder(`${this.label}/${name}`, inner, (path) => this.require(`${name}/${path}`));
  }

  require(name: string): InputFile {
    const file = this.find(name);
    if (!file) throw modelError(`${this.label} has no ${name}.`);
    return file;
  }
}

export const MODEL_SUBFOLDER = /^(additional_chat_templates|\d+_Pooling)(\/|$)/;

/** A folder's files, and those of the subfolders that are part of a model: a pipeline's components, templates, pooling. */
export function localFolder(path: string): Folder {
  // macOS leaves a ._ twin beside each file that it copies to a foreign disk.
  const visible = (folder: string) => readdirSync(folder).filter((name) => !name.startsWith('._'));
  const own = visible(path);
  const isPipeline = own.some((name) => name.toLowerCase() === 'model_index.json');
  const names = own.flatMap((name) => {
    if (!statSync(join(path, name), { throwIfNoEntry: false })?.isDirectory()) return [name];
    const belongs = isPipeline ? !name.startsWith('.') : MODEL_SUBFOLDER.test(name);
    return belongs ? visible(join(path, name)).map((inner) => `${name}/${inner}`) : [];
  });
  return new Folder(path, names, (name) => new LocalFile(join(path, name), name));
}
