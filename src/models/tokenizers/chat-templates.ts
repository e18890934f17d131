import { z } from 'zod';
import { gguf } from '../../formats/gguf/values.ts';
import { readJson, readText } from '../../io/text.ts';
import type { Keys } from '../family.ts';
import type { TokenizerFiles } from './files.ts';

/** Templates by name. A .jinja file wins over the JSON files, as it does in transformers. */
async function readTemplates({ folder, settings }: TokenizerFiles): Promise<Map<string, string>> {
  const templates = new Map<string, string>();
  for (const path of folder.names) {
    const name = /^chat_template\.jinja$/i.test(path)
      ? 'default'
      : /^additional_chat_templates\/(.+)\.jinja$/.exec(path)?.[1];
    if (name) templates.set(name, (await readText(folder.require(path))).replace(/\r\n?/g, '\n'));
  }
  if (templates.size > 0) return templates;
  const legacy = settings.chat_template ? undefined : folder.find('chat_template.json');
  const stated = legacy
    ? (await readJson(legacy, z.object({ chat_template: z.string() }))).chat_template
    : settings.chat_template;
  return new Map(
    typeof stated === 'string' ? [['default', stated]] : stated?.map(({ name, template }) => [name, template]),
  );
}

export async function describeChatTemplates(files: TokenizerFiles): Promise<Keys> {
  const keys: Keys = {};
  const others: string[] = [];
  for (const [name, template] of await readTemplates(files)) {
    const safeName = name.replace(/[^a-z0-9]/gi, '_');
    if (name !== 'default') others.push(safeName);
    keys[name === 'default' ? 'chat_template' : `chat_template.${safeName}`] = gguf.string(template);
  }
  return others.length > 0 ? { ...keys, chat_templates: gguf.strings(others) } : keys;
}
