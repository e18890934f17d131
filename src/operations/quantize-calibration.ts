// The importance matrix that `quantize` makes by itself, for presets that are too coarse without one.
import { basename } from 'node:path';
import { gatherStatistics, openWorkspace, planCalibration } from '../calibration/calibration.ts';
import { imatrixEntries, writeImatrix } from '../calibration/outputs.ts';
import { CALIBRATION_CHUNKS, checkForward } from '../calibration/settings.ts';
import { openText } from '../calibration/text/chunks.ts';
import type { Workspace } from '../calibration/workspace.ts';
import { draftFolder } from '../engine/draft.ts';
import { readImatrix } from '../formats/imatrix.ts';
import { LocalFile } from '../io/local-file.ts';
import { notify } from '../runtime/events.ts';
import type { Source } from '../sources/source.ts';
import { type Importances, matchImatrix, neutralImportances, OWN_IMATRIX } from '../targets/gguf/importance.ts';
import type { GgufSource } from '../targets/gguf/source.ts';
import { checkLimits, type Operation } from './operation.ts';
import type { QuantizeOptions } from './quantize-options.ts';

export interface OwnCalibration {
  /** Until `run` has been, they are neutral, which gives the same plan but for the weights' values. */
  importances: Importances;
  run(): Promise<void>;
  /** Call when the outputs are whole. Until then the matrix is kept, so that a resumed job finds it. */
  discard(): void;
}

/** `output` is the first file that needs it. */
export async function ownCalibration(
  source: Source,
  stated: GgufSource,
  output: string,
  options: QuantizeOptions,
  operation: Operation,
): Promise<OwnCalibration> {
  // Pruned layers are gone already, so tensors go by their new names.
  const model = { ...stated, tensors: stated.tensors.map(({ imatrixName: _, ...tensor }) => tensor) };
  const settings = { ...checkLimits(options), ...checkForward(options, CALIBRATION_CHUNKS) };
  const text = await openText(undefined, operation, operation.resources);
  const calibration = await planCalibration(
    { ...model, name: source.name, inputs: source.inputs() },
    text,
    false,
    settings,
    operation,
  );
  notify(operation, `With no --imatrix, one is made from ${calibration.about.chunks} chunks of the built-in text.`);
  let workspace: Workspace | undefined;
  const own: OwnCalibration = {
    importances: neutralImportances(
      imatrixEntries(calibration).map(({ name }) => name),
      calibration.about,
    ),
    async run() {
      const folder = draftFolder({ path: `${output} imatrix`, isFolder: false });
      workspace = operation.resources.use(openWorkspace(calibration, folder, basename(output), operation));
      await gatherStatistics(calibration, workspace, operation);
      const file = source.include(new LocalFile(await writeImatrix(calibration, workspace), OWN_IMATRIX));
      own.importances = await matchImatrix(await readImatrix(file), model, {}, operation);
    },
    discard: () => workspace?.discard(),
  };
  return own;
}
