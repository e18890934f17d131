import { posix } from 'node:path';
import type { Checkpoint } from '../checkpoint/checkpoint.ts';
import { stringAt } from '../formats/gguf/values.ts';
import type { Folder } from '../io/folder.ts';
import { readText } from '../io/text.ts';
import { readCard } from '../models/card.ts';
import type { Operation } from '../operations/operation.ts';
import { verifyWithin } from '../operations/verify.ts';
import { modelError } from '../runtime/errors.ts';
import { type CardFacts, withSections } from './model-card.ts';
import type { Publisher } from './publisher.ts';

/** The files beside weights that a loader or a licence needs. Notes, logs, scripts and keys are not among them. */
const MODEL_FILE = new RegExp(
  `^(${[
    /((generation|tokenizer|adapter|quantization|quantize|scheduler|sentence_bert|(video_)?(pre)?processor)_)?config(_sentence_transformers)?\.json/,
    /(model_index|modules|tokenizer|tekken|vocab|added_tokens|special_tokens_map|chat_template|manifest)\.json/,
    /(vocab|merges)\.txt|(tokenizer|spiece|sentencepiece(\.bpe)?)\.model|[\w.-]+\.(jinja|tiktoken)/,
    /(configuration|modeling|tokenization|(image_|video_)?processing)_\w+\.py/,
    /(licen[sc]e|notice|use_policy)([-_.]\w+)?(\.(md|txt))?/,
  ]
    .map(({ source }) => source)
    .join('|')})$`,
  'i',
);

/** The same for every shard, and the index, of one set of weights. */
const setOf = (path: string) =>
  /^(.*?)(?:-\d+-of-\d+)?\.(gguf|safetensors|bin)(?:\.index\.json)?$/i.exec(path)?.slice(1).join('.').toLowerCase();

function filesOf(folder: Folder, checkpoints: (Checkpoint & { path: string })[]): string[] {
  const weights = checkpoints.flatMap(({ path, files, index }) =>
    [...files, ...(index ? [index.name] : [])].map((name) => path + name),
  );
  if (checkpoints[0]?.metadata) return weights;
  return [...weights, ...folder.names.filter((name) => MODEL_FILE.test(posix.basename(name)))];
}

/** One model to upload, and what is known of how it was made. */
export interface Upload extends Partial<Pick<CardFacts, 'source' | 'recipe' | 'errors'>> {
  path: string;
  against?: string | undefined;
}

/** Verifies each model, then sends all in one commit with their card. Returns the commit's address and its changes. */
export async function upload(
  models: Upload[],
  publisher: Publisher,
  isPublic: boolean,
  limits: object,
  operation: Operation,
) {
  const uploads = new Map<string, string | Uint8Array<ArrayBuffer>>();
  const sections: CardFacts[] = [];
  let card = '';
  for (const { path, against, ...known } of models) {
    const { result, place, checkpoints } = await verifyWithin({ ...limits, source: path, against }, operation);
    if (result.faults.length > 0) {
      const faults = result.faults.slice(0, 10).map(({ message }) => `\n  ${message}`);
      throw modelError(
        `${path} is broken, so nothing was pushed:${faults.join('')}\n"bitpress repair" mends what can be mended.`,
      );
    }
    const { folder } = place;
    for (const name of filesOf(folder, checkpoints)) uploads.set(name, folder.require(name).location);
    const { metadata, files, tensors } = checkpoints[0] as Checkpoint;
    const own = metadata ? undefined : folder.find('README.md');
    card ||= own ? await readText(own) : '';
    const types = [...new Set(tensors.values().map(({ type }) => type))].join(', ');
    sections.push({
      title: metadata ? (files[0] as string) : 'Weights',
      source: known.source,
      licence: metadata
        ? stringAt(metadata, 'general.license')
        : (await readCard(folder)).license.join(',') || undefined,
      recipe: known.recipe ?? `tensors in ${types}`,
      bytes: result.bytes,
      errors: known.errors ?? result.errors ?? [],
    });
  }

  const present = await publisher.prepare(isPublic);
  const sets = new Set(uploads.keys().map(setOf));
  const removed = present.filter((path) => setOf(path) && sets.has(setOf(path)) && !uploads.has(path));
  // What was written on the Hub since the last push is kept.
  uploads.set(
    'README.md',
    Buffer.from(withSections(present.includes('README.md') ? await publisher.readText('README.md') : card, sections)),
  );
  const commit = await publisher.commit({ title: 'Upload with bitpress', uploads, removed });
  return { repo: publisher.repo, commit, uploaded: [...uploads.keys()], removed };
}

export type PushReport = Awaited<ReturnType<typeof upload>>;
