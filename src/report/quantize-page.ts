import { basename } from 'node:path';
import type { OutputReport, QuantizeResult } from '../operations/quantize-result.ts';
import { formatSize } from '../runtime/sizes.ts';
import type { Page } from './page.ts';

export function quantizePage({ model, outputs }: QuantizeResult, command: string): Page {
  const nameOf = ({ path }: OutputReport) => basename(path);
  const points = outputs.flatMap(({ bytes, predictedKl: value, target: label }) =>
    value === undefined ? [] : { bytes, value, label },
  );
  const isPredicted = points.length > 0;
  return {
    title: `${model}, quantized`,
    command,
    summary: {
      head: ['output', 'target', 'size', 'bits per weight', ...(isPredicted ? ['predicted KL'] : [])],
      rows: outputs.map((output) => [
        nameOf(output),
        output.target,
        formatSize(output.bytes),
        output.bitsPerWeight.toFixed(2),
        ...(isPredicted ? [output.predictedKl?.toPrecision(3) ?? ''] : []),
      ]),
      note: `KL divergence is ${isPredicted ? 'only predicted' : 'not measured'} here: "bitpress eval --against" measures it.`,
    },
    chart: { title: 'Size against predicted KL divergence', measure: 'Predicted KL divergence (nats)', points },
    models: outputs.map((output) => ({ name: nameOf(output), tensors: output.tensors })),
  };
}
