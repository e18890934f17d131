import { existsSync, renameSync, statSync } from 'node:fs';
import { basename, join, resolve } from 'node:path';
import { gatherStatistics, layerFileName, openWorkspace, planCalibration } from '../calibration/calibration.ts';
import { HESSIANS_INDEX, publishHessians, unreachedExperts, writeImatrix } from '../calibration/outputs.ts';
import { CALIBRATION_CHUNKS, checkForward, type ForwardOptions } from '../calibration/settings.ts';
import { openText } from '../calibration/text/chunks.ts';
import { draftFolder } from '../engine/draft.ts';
import { refuseExisting, refuseHarmfulOutputs } from '../engine/guards.ts';
import { usageError } from '../runtime/errors.ts';
import { checkLimits, type LimitOptions, operate, type SourceOption, type Watched } from './operation.ts';
import { type NamingOptions, openRunnable } from './running.ts';

export interface CalibrateOptions extends SourceOption, ForwardOptions, NamingOptions, LimitOptions, Watched {
  /** A .gguf file for llama.cpp's importance matrix, or a folder for full Hessians. */
  output: string;
  /** A .txt, .jsonl or .parquet file, or `datasets/owner/name:file` on the Hub. Default: the built-in text. */
  text?: string | undefined;
  force?: boolean | undefined;
}

export interface CalibrateResult {
  model: string;
  kind: 'imatrix' | 'hessians';
  files: { path: string; bytes: number }[];
  chunks: number;
  context: number;
  /** Undefined if an earlier run had done all the work. */
  device: string | undefined;
  /** The experts that no token chose. */
  unreached: { tensor: string; experts: number[] }[];
  notices: string[];
}

/** Runs a model over a text, a layer at a time, and saves what its matrices were given. The same call resumes. */
export function calibrate(options: CalibrateOptions): Promise<CalibrateResult> {
  return operate(options, async (operation) => {
    const settings = { ...checkLimits(options), ...checkForward(options, CALIBRATION_CHUNKS) };
    if (!options.output || /\.(dat|imatrix)$/i.test(options.output))
      throw usageError('Say where to write, with -o: a .gguf file for an importance matrix, or a folder for Hessians.');
    const [path, isFolder] = [resolve(options.output), !/\.gguf$/i.test(options.output)];
    const text = await openText(options.text, operation, operation.resources);
    const model = await openRunnable(options.source, options, operation);
    const calibration = await planCalibration(model, text, isFolder, settings, operation);
    const layerNames = [...calibration.layers.keys()].map(layerFileName);
    const paths = isFolder ? [HESSIANS_INDEX, ...layerNames].map((name) => join(path, name)) : [path];
    refuseHarmfulOutputs(
      [{ path, isFolder, files: [], obsolete: paths }],
      [...model.inputs, ...(text.file ? [text.file] : [])],
    );

    using workspace = openWorkspace(calibration, draftFolder({ path, isFolder }), basename(path), operation);
    const refuseTaken = () => options.force || workspace.has('publishing') || paths.forEach(refuseExisting);
    refuseTaken();
    const device = await gatherStatistics(calibration, workspace, operation);
    const layerPath = (layer: number) =>
      [workspace.folder, path].map((folder) => join(folder, layerFileName(layer))).find(existsSync) as string;
    const unreached = unreachedExperts(calibration, layerPath, operation);
    refuseTaken();
    await workspace.mark('publishing', []);
    if (isFolder) publishHessians(calibration, workspace, path);
    else renameSync(await writeImatrix(calibration, workspace), path);
    workspace.discard();
    const { chunks, context } = calibration.about;
    const files = paths.map((file) => ({ path: file, bytes: statSync(file).size }));
    return {
      model: model.name,
      kind: isFolder ? 'hessians' : 'imatrix',
      files,
      chunks,
      context,
      device,
      unreached,
    } as const;
  });
}
