import { hasKernels, isQuantized } from '../../codecs/types.ts';
import type { Importance } from '../../encoders/blocks.ts';
import { asBlocks } from '../../encoders/index.ts';
import type { OutputPlan, Place } from '../../engine/plan.ts';
import { gguf } from '../../formats/gguf/values.ts';
import { listOf, modelError, usageError } from '../../runtime/errors.ts';
import { type Context, notify } from '../../runtime/events.ts';
import type { Importances } from './importance.ts';
import { chooseTypes, roleOf, type TypeChoice } from './mix.ts';
import { needsImatrix, type Preset } from './presets.ts';
import type { GgufSource, SourceTensor } from './source.ts';
import { layOutFiles } from './splits.ts';
import type { TypeOverrides } from './type-overrides.ts';

export interface GgufSettings {
  path: string;
  importances: Importances | undefined;
  /** For tensors that the importance matrix, if there is one, leaves out. */
  estimates: Map<string, Importance>;
  overrides: TypeOverrides;
  maxShardSize: number | undefined;
  keepSplit: boolean;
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
  if (lossy.some(({ type }) => isQuantized(type)) && !settings.allowRequantize) {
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

function requireImportances(tensors: Chosen[], preset: Preset, importances: Importances | undefined): void {
  const lacking = tensors.filter(
    ({ name, type, storedType }) =>
      needsImatrix(preset, type) &&
      type !== storedType &&
      !importances?.byTensor.has(name) &&
      !/^(output|embedding)$/.test(roleOf(name) ?? ''),
  );
  if (lacking.length === 0) return;
  const names = listOf(
    lacking.map(({ name, type }) => `${name} (${type})`),
    4,
  );
  throw usageError(
    `These tensors have no importances, and their types are too coarse without: ${names}. Give an --imatrix that covers them, or a wider type with --tensor-type.`,
  );
}

/** Without a preset, every tensor keeps its type. */
export function planGguf(
  source: GgufSource,
  preset: Preset | undefined,
  settings: GgufSettings,
  context: Context,
): OutputPlan {
  const choices = chooseTypes(source, preset, settings.overrides, settings.importances !== undefined);
  const importances = preset && choices.some(({ type }) => isQuantized(type)) ? settings.importances : undefined;
  const chosen = source.tensors.map((tensor, index) => ({ ...tensor, ...(choices[index] as TypeChoice) }));
  if (preset) {
    checkConversions(chosen, preset, settings, context);
    checkFallbacks(chosen, preset, settings.strict, context);
    requireImportances(chosen, preset, importances);
  }
  const metadata = new Map([
    ...source.metadata,
    ['general.quantization_version', gguf.u32(2)],
    ...(preset ? [['general.file_type', gguf.u32(preset.id)] as const] : []),
    ...(importances?.metadata ?? []),
  ]);
  // Sorting is stable, so each part keeps its tensors in layer order.
  if (settings.keepSplit) chosen.sort((a, b) => (a.part ?? '').localeCompare(b.part ?? '', 'en'));
  const split = settings.keepSplit ? [...Map.groupBy(chosen, ({ part }) => part).values()] : settings.maxShardSize;
  const { files, places } = layOutFiles(settings.path, metadata, chosen, split);
  const tensors = chosen.map(({ name, shape, view, type, fallbackFrom }, index) => {
    const importance = isQuantized(type)
      ? (importances?.byTensor.get(name) ?? settings.estimates.get(name))
      : undefined;
    // Each expert has its own importances, and may have its own place in the source.
    const matrixRows = importance || view.kind === 'stacked' ? shape.at(-2) : undefined;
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
  return { target: preset?.name ?? 'COPY', path: settings.path, isFolder: false, files, obsolete: [], tensors };
}
