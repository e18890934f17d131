import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { prepareQuantizeReport } from '../../src/report/prepare.ts';
import { scratch } from './files.ts';
import { writeLlama } from './models.ts';

export const QUIET = { signal: new AbortController().signal, emit() {} };
export const SMALL = { context: 32, chunks: 2, device: 'cpu', threads: 1 };

/** A folder with a tiny model, and a text to score it on. */
export function reportScene(options = {}) {
  const folder = scratch();
  const at = (name: string) => join(folder, name);
  writeLlama(at('tiny'), { edit: (tensors) => tensors['model.norm.weight'].values.fill(3), ...options });
  writeFileSync(at('text.txt'), 'The ferry leaves at nine, and the café opens an hour before it does.\n'.repeat(2));
  return { folder, at, source: at('tiny'), text: at('text.txt'), report: at('report.html') };
}

/** The report of a result, which a test may have changed. */
export const writeReport = (options, result) => prepareQuantizeReport(options, [], result.outputs, QUIET)(result);
