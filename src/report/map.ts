// One model's types and errors, as tables: unlike a picture they can be searched, and have tooltips without a script.
import { percent } from '../cli/text/columns.ts';
import type { TensorReport } from '../operations/quantize-result.ts';
import { formatSize, product, sum } from '../runtime/sizes.ts';
import { bitsColour, errorColour, klColour } from './colours.ts';
import { html, type Markup } from './html.ts';
import { layOut, type Stack } from './layout.ts';

type Tensors = readonly TensorReport[];

const bytesOf = (tensors: Tensors) => sum(tensors, ({ bytes }) => bytes);
const bitsOf = (tensors: Tensors) => (8 * bytesOf(tensors)) / (sum(tensors, ({ shape }) => product(shape)) || 1);
const typesOf = (tensors: Tensors) => [...new Set(tensors.map(({ type }) => type))];
const klOf = (tensors: Tensors) => sum(tensors, ({ predictedKl = 0 }) => predictedKl);
const counted = ({ length }: Tensors, one: string, many: string) =>
  `${length.toLocaleString('en')} ${length === 1 ? one : many}`;
const errorText = (error: number) => (error === 0 ? '0' : error >= 10 ? '>999%' : percent(error));

function worstOf(tensors: Tensors): TensorReport {
  const badness = ({ error = -1 }: TensorReport) => (Number.isNaN(error) ? Number.POSITIVE_INFINITY : error);
  return tensors.reduce((worst, tensor) => (badness(tensor) > badness(worst) ? tensor : worst));
}

const chip = (kind: string, colour: string, text: string) =>
  html`<span class="${kind}" style="background:${colour}">${text}</span>`;

function cell(tensors: Tensors, largestKl: number): Markup {
  if (tensors.length === 0) return html`<td></td>`;
  const { name, shape, error } = worstOf(tensors);
  const fallbackFrom = tensors.find((tensor) => tensor.fallbackFrom)?.fallbackFrom;
  const tooltip = [
    tensors.length > 1 ? `${tensors.length} tensors, such as ${name}` : name,
    `${shape.join(' x ')}, ${formatSize(bytesOf(tensors))}, ${bitsOf(tensors).toFixed(2)} bits per weight`,
    ...(fallbackFrom ? [`Its width rules out ${fallbackFrom}.`] : []),
  ];
  const kl = tensors.some(({ predictedKl }) => predictedKl !== undefined) && klOf(tensors);
  return html`<td title="${tooltip.join('\n')}"><div>${[
    chip('type', bitsColour(bitsOf(tensors)), typesOf(tensors).join(' ') + (fallbackFrom ? '*' : '')),
    error !== undefined && chip('error', errorColour(error), errorText(error)),
    kl !== false && chip('kl', klColour(kl, largestKl), kl === 0 ? '0' : kl.toExponential(1)),
  ]}</div></td>`;
}

/** A long role may break after its dots. */
const heading = (role: string) => role.split(/(?<=\.)/).map((part) => html`${part}<wbr>`);

function grid({ name, roles, layers }: Stack<TensorReport>, largestKl: number): Markup {
  const rows = layers.map(
    (layer) => html`<tr><th scope="row">${layer.name}</th>${layer.cells.map((own) => cell(own, largestKl))}</tr>\n`,
  );
  return html`<div class="wide"><table class="map"><caption>${name}</caption>
<thead><tr><th scope="col">layer</th>${roles.map((role) => html`<th scope="col">${heading(role)}</th>`)}</tr></thead>
<tbody>${rows}</tbody></table></div>\n`;
}

function list(tensors: Tensors, largestKl: number): Markup {
  const rows = tensors.map(
    (tensor) => html`<tr><th scope="row">${tensor.name}</th>${cell([tensor], largestKl)}</tr>\n`,
  );
  return html`<div class="wide"><table class="map"><caption>Outside the layers</caption>${rows}</table></div>\n`;
}

function legend(tensors: Tensors): Markup {
  const groups = [...Map.groupBy(tensors, ({ type }) => type)].sort(([, a], [, b]) => bitsOf(a) - bitsOf(b));
  const items = groups.map(
    ([type, own]) =>
      html`<li>${chip('type', bitsColour(bitsOf(own)), type)} ${counted(own, 'matrix', 'matrices')}, ${formatSize(bytesOf(own))}</li>`,
  );
  return html`<ul class="legend">${items}</ul>\n`;
}

/** Norms and biases stay in floats, and would double the map's width to say so. */
function vectorNote(vectors: Tensors): Markup {
  const { name, error } = worstOf(vectors);
  const worst =
    error === 0 ? ', with no error' : error !== undefined && `; the largest error is ${errorText(error)}, in ${name}`;
  return html`<p class="note">Not in the map: ${counted(vectors, 'vector', 'vectors')} (norms and biases) in ${typesOf(vectors).join(', ')}${worst}.</p>`;
}

export function tensorMap(tensors: Tensors): Markup {
  const { matrices = [], vectors } = Object.groupBy(tensors, ({ shape }) =>
    shape.length > 1 ? 'matrices' : 'vectors',
  );
  const { stacks, others } = layOut(matrices);
  const cells = [
    ...stacks.flatMap(({ layers }) => layers.flatMap((layer) => layer.cells)),
    ...others.map((one) => [one]),
  ];
  const largestKl = cells.reduce((most, own) => Math.max(most, klOf(own)), 0);
  const key = [
    'Each cell has the type',
    matrices.some(({ error }) => error !== undefined) && ', then the RMS error relative to the original',
    matrices.some(({ predictedKl }) => predictedKl !== undefined) && ', and below them the predicted KL',
    '.',
    cells.some(({ length }) => length > 1) && ' Experts share a cell, which shows their largest error.',
    matrices.some(({ fallbackFrom }) => fallbackFrom) &&
      " * marks a fallback, where the width rules out the preset's type.",
  ];
  return html`${legend(matrices)}<p class="note">${key}</p>
${stacks.map((stack) => grid(stack, largestKl))}${others.length > 0 && list(others, largestKl)}${vectors && vectorNote(vectors)}`;
}
