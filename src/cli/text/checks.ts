import type { TensorDistance } from '../../checks/distances.ts';
import type { DiffResult } from '../../operations/diff.ts';
import type { RepairResult } from '../../operations/repair.ts';
import type { VerifyResult } from '../../operations/verify.ts';
import { listOf } from '../../runtime/errors.ts';
import { formatSize } from '../../runtime/sizes.ts';
import { columns, percent } from './columns.ts';

const MOST_FAULTS_SHOWN = 50;

function faultLines(faults: { message: string }[]): string[] {
  const more = faults.length - MOST_FAULTS_SHOWN;
  return [
    ...faults.slice(0, MOST_FAULTS_SHOWN).map(({ message }) => `  ${message}`),
    ...(more > 0 ? [`  and ${more} more, which --json lists.`] : []),
  ];
}

const distanceLines = (distances: TensorDistance[]) =>
  columns([
    ['tensor', 'largest gap', 'RMS error'],
    ...distances.map(({ name, error, largestGap }) => [name, largestGap.toPrecision(3), percent(error)]),
  ]);

export function describeVerdict({ model, faults, tensorCount, bytes, errors }: VerifyResult): string {
  const mendable = faults.filter((fault) => fault.mendable).length;
  const verdict =
    faults.length === 0
      ? [`${model} is sound: ${tensorCount} tensors, ${formatSize(bytes)}.`]
      : [
          `${model} has ${faults.length} ${faults.length > 1 ? 'faults' : 'fault'}:`,
          ...faultLines(faults),
          ...(mendable > 0 ? [`"bitpress repair" mends ${mendable} of them.`] : []),
        ];
  return [...(errors ? distanceLines(errors) : []), ...verdict].join('\n');
}

export function describeRepair({ changes, unmended, files, originals, commit }: RepairResult): string {
  const lines = [
    ...changes,
    changes.length + unmended.length === 0 && 'Nothing needed mending.',
    files.length > 0 && `${commit ? 'Committed' : 'Wrote'} ${listOf(files, 12)}.`,
    originals && `The files that were replaced are in ${originals}.`,
    commit,
    ...(unmended.length > 0 ? ['Not mended, because that needs the original model:', ...faultLines(unmended)] : []),
  ];
  return lines.filter(Boolean).join('\n');
}

export function describeDiff({ metadata, onlyInA, onlyInB, reshaped, distances }: DiffResult): string {
  const shown = (value: unknown) => (value === undefined ? '(none)' : JSON.stringify(value).slice(0, 60));
  const changed = distances.filter(({ error }) => error !== 0);
  const titled = (title: string, lines: string[]) => (lines.length > 0 ? [title, ...lines] : []);
  return [
    ...titled('Metadata:', columns(metadata.map(({ key, a, b }) => [key, shown(a), shown(b)]))),
    ...titled('Only in A:', columns(onlyInA.map((name) => [name, '']))),
    ...titled('Only in B:', columns(onlyInB.map((name) => [name, '']))),
    ...titled('Shapes:', columns(reshaped.map(({ name, a, b }) => [name, a.join(' x '), b.join(' x ')]))),
    ...titled("Values, relative to A's:", changed.length > 0 ? distanceLines(changed) : []),
    `${distances.length - changed.length} of ${distances.length} shared tensors are equal.`,
  ].join('\n');
}
