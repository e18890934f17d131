// Markup in which whatever is interpolated stays text, so that no name from a model needs thought.
import { printable } from '../cli/printable.ts';

export class Markup {
  readonly text: string;

  /** The text is trusted as it is. */
  constructor(text: string) {
    this.text = text;
  }
}

type Part = Markup | string | number | false | undefined | readonly Part[];

function render(part: Part): string {
  if (part instanceof Markup) return part.text;
  if (Array.isArray(part)) return part.map(render).join('');
  if (part === false || part === undefined) return '';
  return printable(String(part)).replace(/[&<>"']/g, (character) => `&#${character.charCodeAt(0)};`);
}

export function html(pieces: TemplateStringsArray, ...parts: Part[]): Markup {
  return new Markup(pieces.map((piece, at) => piece + render(parts[at])).join(''));
}

export function table(head: readonly string[], rows: readonly (readonly string[])[]): Markup {
  const row = ([name, ...figures]: readonly string[]) =>
    html`<tr><th scope="row">${name}</th>${figures.map((figure) => html`<td>${figure}</td>`)}</tr>\n`;
  return html`<div class="wide"><table class="figures">
<thead><tr>${head.map((name) => html`<th scope="col">${name}</th>`)}</tr></thead>
<tbody>${rows.map(row)}</tbody></table></div>`;
}
