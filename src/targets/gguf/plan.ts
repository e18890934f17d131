import { hasKernels, isQuantized } from '../../codecs/types.ts';
import type { Importance } from '../../encoders/blocks.ts';
import { asBlocks } from '../../encoders/index.ts';
import type { OutputPlan, Place } from '../../engine/plan.ts';
import { gguf } from '../../formats/gguf/values.ts';
import { listOf, modelError, usageError } from '../../runtime/errors.ts';
import { type Context, notify } from '../../runtime/events.ts';
import type { Importances } from './importance.ts';
import { chooseTypes, type TypeChoice } from './mix.ts';
import type { Preset } from './presets.ts';
import type { GgufSource, SourceTensor } from './source.ts';
import { layOutFiles } from './splits.ts';

export interface GgufSettings {
  path: string;
  importances: Importances | undefined;
  /** For tensors that the importance matrix, if there is one, leaves out. */
  estimates: Map<string, Importance>;
  maxShardSize: number | undefined;
  allowRequantize: boolean;
  strict: boolean;
}

type Chosen = SourceTensor & TypeChoice;

function checkConversions(tensors: Chosen[], preset: Preset, settings: GgufSettings, context: Context): void {
  const changed = tensors.filter(({ storedType, type }) => storedType && storedType !== type);
  const opaque = changed.find(({ storedType }) => storedType && !hasKernels(storedType));
  if (opaque)
    throw modelError(
      `Tensor ${opaque.name} is ${opaque.storedType}, which cannot be decoded. Start from the F32, F16 or BF16 model.`,
    );
  const lossy = changed.filter(({ storedType }) => storedType && isQuantized(storedType));
  if (lossy.length === 0) return;
  const types = listOf([...new Set(lossy.map(({ storedType }) => storedType ?? ''))]);
  if (isQuantized(preset.base) && !settings.allowRequantize) {
    throw usageError(
      `The source is already quantized (${types}), and ${preset.name} would add its error to that. ` +
        'Start from the original model, or add --allow-requantize.',
    );
  }
  notify(
    context,
    `The source is already quantized (${types}): ${preset.name} cannot be closer to the original than that.`,
  );
}

function checkFallbacks(tensors: Chosen[], preset: Preset, strict: boolean, context: Context): void {
  const fallen = Map.groupBy(
    tensors.filter(({ fallbackFrom }) => fallbackFrom),
    ({ fallbackFrom, type, shape }) => `${shape.at(-1)} wide: ${fallbackFrom} to ${type}`,
  );
  if (fallen.size === 0) return;
  const groups = [...fallen].map(([change, { length }]) => `${length} ${length > 1 ? 'tensors' : 'tensor'} ${change}`);
  const message = `${preset.name}: some rows do not divide into its blocks and fall back to a larger type (${listOf(groups)}).`;
  if (strict) throw modelError(`${message} Choose a preset with blocks of 32, such as q4_0, or drop --strict.`);
  notify(context, message);
}

export function planGguf(source: GgufSource, preset: Preset, settings: GgufSettings, context: Context): OutputPlan {
  const importances = isQuantized(preset.base) ? settings.importances : undefined;
  const choices = chooseTypes(source, preset, importances !== undefined);
  const chosen = source.tensors.map((tensor, index) => ({ ...tensor, ...(choices[index] as TypeChoice) }));
  checkConversions(chosen, preset, settings, context);
  checkFallbacks(chosen, preset, settings.strict, context);
  const metadata = new Map([
    ...source.metadata,
    ['general.quantization_version', gguf.u32(2)],
    ['general.file_type', gguf.u32(preset.id)],
    ...(importances?.metadata ?? []),
  ]);
  const { files, places } = layOutFiles(settings.path, metadata, chosen, settings.maxShardSize);
  const tensors = chosen.map(({ name, shape, view, type, fallbackFrom }, index) => {
    const importance = isQuantized(type)
      ? (importances?.byTensor.get(name) ?? settings.estimates.get(name))
      : undefined;
    // Each expert has its own importances.
    const matrixRows = importance && shape.at(-2);
    return {
      name,
      shape,
      view,
      encoding: asBlocks(view, type, importance),
      places: [places[index] as Place],
      matrixRows,
      fallbackFrom,
    };
  });
  return { target: preset.name, path: settings.path, isFolder: false, files, obsolete: [], tensors };
}
