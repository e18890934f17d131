import { existsSync } from 'node:fs';
import { basename, dirname, join, resolve } from 'node:path';
import { openPublisher } from '../publish/publisher.ts';
import { type PushReport, upload } from '../publish/upload.ts';
import { usageError } from '../runtime/errors.ts';
import { type LimitOptions, operate, type Watched } from './operation.ts';

export interface PushOptions extends LimitOptions, Watched {
  /** A model folder or a GGUF file on this machine. */
  source: string;
  /** `owner/name`. */
  repo: string;
  /** Make a new repo public. One that exists keeps its visibility. */
  public?: boolean | undefined;
  /** The model that it was made from. Its values are compared first, and the card gives the errors. */
  against?: string | undefined;
}

export type PushResult = PushReport & { notices: string[] };

/** How a card names a source: by its Hub id, or by its name alone. */
export const publicName = (source: string) =>
  existsSync(source) ? basename(resolve(source)) : source.replace(/[@:].*/s, '');

/** Verifies a model and uploads it in one commit, with a card. The same call resumes. */
export function push(options: PushOptions): Promise<PushResult> {
  return operate(options, async (operation) => {
    const { source, against, threads, memory } = options;
    const publisher = openPublisher(options.repo, operation);
    if (!existsSync(source))
      throw usageError(`${source} does not exist. Give a model folder or a GGUF file on this machine.`);
    const projector = join(dirname(source), `mmproj-${basename(source).replace(/-\d+-of-\d+(?=\.gguf$)/i, '')}`);
    const paths = /\.gguf$/i.test(source) && existsSync(projector) ? [source, projector] : [source];
    const models = paths.map((path) => ({ path, against, source: against && publicName(against) }));
    return upload(models, publisher, options.public ?? false, { threads, memory }, operation);
  });
}
