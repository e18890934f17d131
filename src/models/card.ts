// What a model says of itself beside its weights: its name, its card, and how it is meant to be run.

import { parseDocument } from 'yaml';
import { z } from 'zod';
import { gguf } from '../formats/gguf/values.ts';
import type { Folder } from '../io/folder.ts';
import { readFields, readSideFile } from '../io/text.ts';
import { modelError } from '../runtime/errors.ts';
import { KiB } from '../runtime/sizes.ts';
import type { Keys } from './family.ts';

/** Real cards keep under 100 KiB of data, even with benchmark results. */
const LONGEST_FRONT_MATTER = 512 * KiB;

// A card is prose first: a field of the wrong form is left out, and stops nothing.
const text = z.string().optional().catch(undefined);
const list = z.union([z.array(z.coerce.string()), z.string().transform((item) => [item])]).catch([]);
const cardSchema = z.object({
  license: list,
  license_name: text,
  license_link: text,
  pipeline_tag: text,
  tags: list,
  language: list,
  base_model: list,
  datasets: list,
});

const optionalText = (value: string | undefined) => (value ? gguf.string(value) : undefined);
const optionalList = (values: string[]) => (values.length > 0 ? gguf.strings(values) : undefined);

function repoKeys(prefix: string, ids: string[], site: string): Keys {
  const keys = ids.flatMap((id, index) => {
    const [, owner, name] = /^([\w.-]+)\/([\w.-]+)$/.exec(id) ?? [];
    const fields = owner ? { name, organization: owner, repo_url: site + id } : { name: id };
    return Object.entries(fields).map(([field, value]) => [`${prefix}.${index}.${field}`, optionalText(value)]);
  });
  return ids.length > 0 ? { [`${prefix}.count`]: gguf.u32(ids.length), ...Object.fromEntries(keys) } : {};
}

/** The data at the top of README.md. */
export async function readCard(folder: Folder) {
  const file = folder.find('README.md');
  const start = file ? new TextDecoder().decode((await readSideFile(file)).subarray(0, LONGEST_FRONT_MATTER)) : '';
  const [, data = ''] = /^---\r?\n(.*?)\r?\n---/s.exec(start) ?? [];
  // Everything is text in this schema, so Norwegian's "no" is not false.
  const document = parseDocument(data, { schema: 'failsafe', uniqueKeys: false });
  const fields = Object.keys(cardSchema.shape).map((name) => [
    name,
    JSON.parse(JSON.stringify(document.get(name) ?? null)),
  ]);
  return cardSchema.parse(Object.fromEntries(fields));
}

/** The card as keys under `general.`. */
export async function cardKeys(folder: Folder): Promise<Keys> {
  const card = await readCard(folder);
  return {
    license: optionalText(card.license.join(',')),
    'license.name': optionalText(card.license_name),
    'license.link': optionalText(card.license_link),
    tags: optionalList([...new Set([...card.tags, ...(card.pipeline_tag ? [card.pipeline_tag] : [])])]),
    languages: optionalList(card.language),
    ...repoKeys('base_model', card.base_model, 'https://huggingface.co/'),
    ...repoKeys('dataset', card.datasets, 'https://huggingface.co/datasets/'),
  };
}

const POOLINGS = { mean: 1, mean_tokens: 1, cls: 2, cls_token: 2, lasttoken: 3 };

/** How a sentence-transformers model makes one vector of a text. */
export async function poolingKeys(folder: Folder): Promise<Keys> {
  const name = folder.names.find((path) => /^\d+_Pooling\/config\.json$/.test(path));
  if (!name) return {};
  const settings = await readFields(folder.require(name));
  const [, type] =
    Object.entries(POOLINGS).find(([mode]) => settings[`pooling_mode_${mode}`] || settings.pooling_mode === mode) ?? [];
  if (!type)
    throw modelError(
      `${folder.label}/${name} names a pooling that llama.cpp lacks. It has mean, first and last token.`,
    );
  return { pooling_type: gguf.u32(type) };
}
