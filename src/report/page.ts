import type { TensorReport } from '../operations/quantize-result.ts';
import { VERSION } from '../runtime/version.ts';
import { type SizePoint, sizeAgainstKl } from './chart.ts';
import { OPENING } from './file.ts';
import { html, Markup, table } from './html.ts';
import { tensorMap } from './map.ts';

export interface Page {
  title: string;
  command: string;
  /** A row for each model, and what its figures mean. */
  summary: { head: string[]; rows: string[][]; note: string };
  chart: { title: string; measure: string; points: SizePoint[] };
  models: { name: string; tensors: readonly TensorReport[] }[];
}

const STYLE = new Markup(`
:root { color-scheme: only light; color: #1b1f24; font: 15px/1.45 system-ui, sans-serif; print-color-adjust: exact }
body { margin: 2rem clamp(1rem, 4vw, 3rem) }
h1, h2, p { overflow-wrap: anywhere }
h1 { font-size: 1.6rem }
h2 { font-size: 1.15rem; margin: 2.2rem 0 .6rem }
pre { background: #f3f4f6; border-radius: 4px; padding: .7rem 1rem; white-space: pre-wrap; overflow-wrap: anywhere; user-select: all }
svg { max-width: 100%; height: auto }
.wide { overflow-x: auto; margin: .8rem 0 }
.note, footer { color: #57606a; font-size: .87rem }
footer { margin-top: 2.5rem }
table { font-variant-numeric: tabular-nums }
.figures { border-collapse: collapse }
.figures :is(th, td) { border-bottom: 1px solid #d8dee4; padding: .3rem .8rem; text-align: right; white-space: nowrap }
.figures th:first-child { padding-left: 0; text-align: left; white-space: normal }
tbody th { font-weight: normal }
.map { border-spacing: 5px 1px; font-size: 12px }
.map caption { font-weight: bold; padding: 0 5px 4px; text-align: left; white-space: nowrap }
.map thead th { vertical-align: bottom }
.map tbody th { color: #57606a; text-align: right }
.map td { padding: 0 }
.map td div { display: grid; grid-template-columns: 1fr auto }
.map span, .legend span { padding: 1px 5px }
.error, .kl { text-align: right; white-space: nowrap; min-width: 3.8em }
.kl { grid-column: span 2; margin: 1px 0 4px }
.legend { display: flex; flex-wrap: wrap; gap: .3rem 1.4rem; font-size: .87rem; list-style: none; margin: 0; padding: 0 }
`);

function chartSection({ title, measure, points }: Page['chart']): Markup | false {
  if (!points.some(({ value }) => Number.isFinite(value))) return false;
  // echarts escapes the text that it draws.
  const svg = new Markup(sizeAgainstKl([{ name: title, points }], { measure, joined: false }));
  return html`<section><h2>${title}</h2>${svg}</section>`;
}

/** The policy forbids scripts and requests, so even a slip in escaping could do nothing. */
export function renderPage({ title, command, summary, chart, models }: Page): string {
  const page = html`<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>${title}</title>
<style>${STYLE}</style>
</head>
<body>
<h1>${title}</h1>
<pre>${command}</pre>
${table(summary.head, summary.rows)}
<p class="note">${summary.note}</p>
${chartSection(chart)}
${models.map(({ name, tensors }) => html`<section class="model"><h2>${name}</h2>\n${tensorMap(tensors)}</section>\n`)}
<footer>Made by bitpress ${VERSION}.</footer>
</body>
</html>
`;
  return OPENING + page.text;
}
