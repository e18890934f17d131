import { manifestText } from '../../checkpoint/manifest.ts';
import type { InspectResult, TensorGroup } from '../../operations/inspect.ts';
import { formatSize } from '../../runtime/sizes.ts';
import { columns } from './columns.ts';

const DEEPEST_INDENT = 8;

/** Each group under the part of its name that ends in its last layer number. */
function tree(groups: TensorGroup[]): string[] {
  let open: string[] = [];
  const rows = groups.flatMap(({ name, types, shape, bytes }) => {
    const steps = name.split(/(?<=(?:^|\.)(?:\d+|\{[\d,-]+\}))\./, DEEPEST_INDENT);
    const parents = steps.slice(0, -1);
    const shared = parents.findIndex((step, depth) => step !== open[depth]);
    open = parents;
    const headings =
      shared < 0 ? [] : parents.slice(shared).map((step, at) => ['  '.repeat(shared + at) + step, '', '', '']);
    const own = name.slice(parents.join('.').length + Math.min(1, parents.length));
    return [...headings, ['  '.repeat(parents.length) + own, shape.join(' x '), types.join(', '), formatSize(bytes)]];
  });
  return columns(rows);
}

export function describe(result: InspectResult): string {
  if (result.manifest) return manifestText(result.manifest);
  const { model, format, family, quantization, files, tensorCount, parameters, bytes, bitsPerWeight, tokenizer } =
    result;
  const shares = (totals: Record<string, number>) =>
    columns(
      Object.entries(totals).map(([key, size]) => [
        key,
        formatSize(size).padStart(10),
        `${((100 * size) / bytes).toFixed(1)}%`,
      ]),
    );
  return [
    `${model}: ${[family, format, quantization].filter(Boolean).join(', ')}`,
    `${parameters.toLocaleString('en')} parameters at ${bitsPerWeight.toFixed(2)} bits per weight: ${formatSize(bytes)} in ${tensorCount} tensors and ${files} ${files === 1 ? 'file' : 'files'}`,
    ...(tokenizer
      ? [
          `Tokenizer: ${tokenizer.kind}, ${tokenizer.size.toLocaleString('en')} tokens, ${tokenizer.hasChatTemplate ? 'with a' : 'no'} chat template`,
        ]
      : []),
    '\nBy role:',
    ...shares(result.bytesByRole),
    '\nBy type:',
    ...shares(result.bytesByType),
    '\nTensors:',
    ...tree(result.groups),
  ].join('\n');
}

/** With --manifest, the manifest is the one JSON document. */
export const toJson = (result: InspectResult) => result.manifest ?? result;
