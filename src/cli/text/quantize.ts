import { sep } from 'node:path';
import type { OutputReport, QuantizeResult } from '../../operations/quantize-result.ts';
import { formatSize } from '../../runtime/sizes.ts';
import { columns, percent } from './columns.ts';
import { describePush } from './files.ts';

const WORST_SHOWN = 3;

/** A folder stands for its files. */
function pathsOf({ path, files }: OutputReport): string[] {
  return files.every((file) => file.path.startsWith(path + sep)) ? [path] : files.map((file) => file.path);
}

function headline({ target, bytes, bitsPerWeight, predictedKl }: OutputReport): string {
  const prediction = predictedKl === undefined ? '' : `, predicted KL ${predictedKl.toPrecision(2)}`;
  return `${target}: ${formatSize(bytes)} (${bytes.toLocaleString('en')} bytes), ${bitsPerWeight.toFixed(2)} bits per weight${prediction}`;
}

export function describePlan({ model, outputs, threads }: QuantizeResult): string {
  const weights = (outputs[0]?.weights ?? 0).toLocaleString('en');
  const targets = outputs.map(
    ({ target, bytes, bitsPerWeight }) =>
      `${target} (${formatSize(bytes)}, ${bitsPerWeight.toFixed(2)} bits per weight)`,
  );
  return `${model}: ${weights} weights to ${targets.join(', ')} on ${threads} ${threads > 1 ? 'threads' : 'thread'}`;
}

function plannedLines(output: OutputReport): string[] {
  const tensors = output.tensors.map(({ name, shape, type, fallbackFrom, bytes }) => [
    name,
    shape.join(' x '),
    fallbackFrom ? `${type} (fallback from ${fallbackFrom})` : type,
    formatSize(bytes),
  ]);
  return [...columns(tensors), headline(output), ...pathsOf(output).map((path) => `  would write ${path}`)];
}

function writtenLines(output: OutputReport): string[] {
  const worst = output.tensors
    .filter(({ error }) => error)
    .sort((a, b) => (b.error ?? 0) - (a.error ?? 0))
    .slice(0, WORST_SHOWN)
    .map(({ name, type, error = 0 }) => [' ', name, type, percent(error)]);
  const errors =
    worst.length > 0
      ? ['  largest errors (RMS, relative to the source):', ...columns(worst)]
      : ['  every value equals its source'];
  const modules = output.tensors.flatMap(({ name, frobError, proxyError = 0 }) =>
    frobError === undefined ? [] : [[' ', name, frobError.toPrecision(4), proxyError.toPrecision(4)]],
  );
  const lines = modules.length > 0 ? columns([[' ', 'module', 'frob error', 'proxy error'], ...modules]) : errors;
  return [headline(output), ...pathsOf(output).map((path) => `  wrote ${path}`), ...lines];
}

export function describe({ outputs, written, pushed }: QuantizeResult): string {
  const reports = outputs.map((output) => (written ? writtenLines : plannedLines)(output).join('\n'));
  return [...reports, ...(pushed ? [describePush(pushed)] : [])].join('\n\n');
}
