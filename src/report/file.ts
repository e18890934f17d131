// Where a report goes: refused before the slow work, and named only when it is whole.
import { randomUUID } from 'node:crypto';
import * as fs from 'node:fs';
import { dirname, join, resolve, sep } from 'node:path';
import { refuseExisting, refuseHarmfulOutputs } from '../engine/guards.ts';
import type { OutputPlan } from '../engine/plan.ts';
import type { InputFile } from '../io/input-file.ts';
import { LocalFile } from '../io/local-file.ts';
import { usageError } from '../runtime/errors.ts';

export interface ReportOptions {
  /** Write an HTML page of the types, errors and sizes here. An earlier report is replaced. */
  report?: string | undefined;
  /** Let the report replace a file that is not an earlier one. */
  force?: boolean | undefined;
}

/** How every report begins, and so how an earlier one is known. */
export const OPENING = '<!doctype html>\n<!-- bitpress report -->\n';

function isReport(path: string): boolean {
  const start = Buffer.alloc(OPENING.length);
  const descriptor = fs.openSync(path, 'r');
  try {
    fs.readSync(descriptor, start);
  } finally {
    fs.closeSync(descriptor);
  }
  return start.toString() === OPENING;
}

/** One spelling of a path that need not exist yet. */
function canonical(path: string): string {
  const folder = dirname(path);
  if (fs.existsSync(path)) return fs.realpathSync.native(path);
  return folder === path ? path : join(canonical(folder), path.slice(folder.length));
}

const isWithin = (path: string, folder: string) => (path + sep).startsWith(join(folder, sep));

/** Any option may name a file that the job has not opened yet. */
function filesNamedIn({ report, output, ...options }: ReportOptions & { output?: unknown }): InputFile[] {
  return Object.values<unknown>(options)
    .flat()
    .filter(
      (value): value is string => typeof value === 'string' && fs.existsSync(value) && fs.statSync(value).isFile(),
    )
    .map((path) => new LocalFile(path, path));
}

/** The report's full path, if a report can go there without harm. */
export function checkReportPath(
  options: ReportOptions,
  inputs: readonly InputFile[],
  outputs: readonly Pick<OutputPlan, 'files'>[] = [],
): string {
  // The ending also stops a forgotten name from taking the next model or flag for one.
  if (!/\.html?$/i.test(options.report ?? ''))
    throw usageError(`--report needs the name of an .html file, not "${options.report}".`);
  const path = resolve(options.report as string);
  const folder = dirname(path);
  const [real, realFolder] = [canonical(path), canonical(folder)];
  const written = outputs.flatMap(({ files }) => files.map((file) => canonical(file.path)));
  if (written.some((file) => isWithin(file, real)))
    throw usageError(`The report ${path} is the output itself. Choose another name for it.`);

  if (!fs.existsSync(folder)) {
    // The job makes the folders of its outputs.
    if (written.some((file) => isWithin(dirname(file), realFolder))) return path;
    throw usageError(`The report's folder ${folder} does not exist. Make it, or choose another.`);
  }
  if (!fs.statSync(folder).isDirectory()) throw usageError(`The report's folder ${folder} is a file. Choose another.`);
  fs.accessSync(folder, fs.constants.W_OK);
  const plan = { path, isFolder: false, files: [{ path, size: 0, header: new Uint8Array() }], obsolete: [] };
  refuseHarmfulOutputs([plan], [...inputs, ...filesNamedIn(options)]);
  if (!options.force && fs.existsSync(path) && !isReport(path)) refuseExisting(path);
  return path;
}

export function writeWhole(path: string, text: string): void {
  const draft = join(dirname(path), `.bitpress-${randomUUID().slice(0, 8)}.part`);
  try {
    fs.writeFileSync(draft, text, { flush: true });
    fs.renameSync(draft, path);
  } finally {
    fs.rmSync(draft, { force: true });
  }
}
