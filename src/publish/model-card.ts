import { isMap, parseDocument } from 'yaml';
import { formatSize } from '../runtime/sizes.ts';

/** What a card says of one output. */
export interface CardFacts {
  /** Names the section, so that pushing the same output again replaces it. */
  title: string;
  /** A Hub id, or only a name: a local path is never published. */
  source: string | undefined;
  licence: string | undefined;
  recipe: string;
  bytes: number;
  errors: { name: string; error?: number | undefined }[];
}

const WORST_SHOWN = 5;

/** Text from a model, as Markdown that stays text. */
const code = (text: string) => `\`${text.replace(/[`|<>\p{Cc}]/gu, '_')}\``;

function section({ title, source, licence, recipe, bytes, errors }: CardFacts): string {
  const measured = errors.filter(({ error }) => error).sort((a, b) => (b.error ?? 0) - (a.error ?? 0));
  const percent = (error = 0) => `${(100 * error).toPrecision(3)}%`;
  const lines = [
    `## ${code(title)}`,
    '',
    ...(source ? [`- Source: ${code(source)}`] : []),
    ...(licence ? [`- Licence: ${code(licence)}`] : []),
    `- Recipe: ${code(recipe)}`,
    `- Size: ${formatSize(bytes)}`,
  ];
  if (measured.length === 0)
    return [...lines, errors.length > 0 ? '- Every value equals its source.' : '- Not compared with its source.'].join(
      '\n',
    );
  return [
    ...lines,
    `- RMS error relative to the source: ${percent(measured[Math.floor(measured.length / 2)]?.error)} in the median of the ${measured.length} tensors that changed`,
    '',
    '| largest errors | |',
    '| --- | --- |',
    ...measured.slice(0, WORST_SHOWN).map(({ name, error }) => `| ${code(name)} | ${percent(error)} |`),
  ].join('\n');
}

/** A card with a section for each output. All else that it says is kept, and its data gains only what it lacks. */
export function withSections(card: string, outputs: CardFacts[]): string {
  const [, data = '', prose = ''] = /^(?:---\r?\n(.*?)\r?\n---\r?\n?)?(.*)$/s.exec(card) ?? [];
  const document = parseDocument(data);
  const [{ source, licence } = { source: undefined, licence: undefined }] = outputs;
  const isSound = document.errors.length === 0 && (!document.contents || isMap(document.contents));
  if (isSound && licence && !document.has('license')) document.set('license', licence);
  // A card that came with the source names the source's own base.
  if (isSound && source?.includes('/') && !prose.includes('<!-- bitpress')) {
    document.set('base_model', source);
    document.set('base_model_relation', 'quantized');
  }
  let body = prose.trim();
  for (const facts of outputs) {
    const [open, close] = [`<!-- bitpress: ${facts.title.replace(/[^\w.]+/g, '-')} -->`, '<!-- /bitpress -->'];
    const start = body.indexOf(open);
    const end = body.indexOf(close, start);
    const [before, after] =
      start >= 0 && end >= 0 ? [body.slice(0, start), body.slice(end + close.length)] : [body && `${body}\n\n`, ''];
    body = `${before}${open}\n${section(facts)}\n${close}${after}`;
  }
  const head = isSound ? (document.contents ? String(document) : '') : `${data}\n`;
  return `${head && `---\n${head}---\n\n`}${body}\n`;
}
