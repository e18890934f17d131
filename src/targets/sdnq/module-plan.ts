import { reshaped, sizeOf } from '../../checkpoint/view.ts';
import { storedArrays } from '../../codecs/sdnq/arrays.ts';
import { dtypeOf } from '../../codecs/sdnq/dtypes.ts';
import { layoutOf, suitsMatmul, usesMatmul } from '../../codecs/sdnq/layout.ts';
import type { FloatType } from '../../codecs/types.ts';
import type { SdnqEncoding } from '../../encoders/sdnq/encoding.ts';
import { LARGEST_STRIP } from '../../engine/tiles.ts';
import type { ModuleSettings } from '../../formats/sdnq-config.ts';
import { product } from '../../runtime/sizes.ts';
import type { FolderTensor } from '../folder/shards.ts';
import type { Candidate } from './select.ts';

/** A module with the settings that the loader must be given for it. */
export interface ModulePlan {
  candidate: Candidate;
  settings: ModuleSettings;
  tensor: FolderTensor & { encoding: SdnqEncoding };
}

/** Takes out of the settings what the loader cannot do for this kind of module. */
function loadable(settings: ModuleSettings, { kind, weight: { shape } }: Candidate): ModuleSettings {
  if (kind === 'convTranspose') return { ...settings, group_size: -1, use_svd: false, use_hadamard: false };
  if (kind === 'embedding' && settings.group_size === -2) return { ...settings, group_size: -1 };
  const flattensKernel =
    product(shape.slice(2)) > 1 &&
    usesMatmul(settings, kind, shape) &&
    suitsMatmul(settings) &&
    !dtypeOf(settings.weights_dtype).isCustom;
  return flattensKernel && layoutOf(settings, kind, shape, 'F32').groups > 1
    ? { ...settings, use_quantized_matmul_conv: false }
    : settings;
}

/** Undefined if the format cannot hold the module at these settings. */
export function planModule(
  candidate: Candidate,
  asked: ModuleSettings,
  isDiffusers: boolean,
  search = true,
): ModulePlan | undefined {
  const { kind, weight } = candidate;
  const { name, shape } = weight;
  const settings = loadable(asked, candidate);
  const layout = layoutOf(settings, kind, shape, weight.type as FloatType);
  const arrays = storedArrays(layout, shape, kind === 'convTranspose');
  const view = reshaped(weight.view, sizeOf(weight.view) / (kind === 'convTranspose' ? 1 : (shape[0] as number)));
  // Codes are packed without padding.
  if (view.columns > LARGEST_STRIP || arrays.some(({ packed }) => packed && packed.count % packed.run !== 0))
    return undefined;
  // diffusers passes every scale through the type that the model is loaded in.
  const survivesCast = isDiffusers && layout.scaleType === 'F32' && dtypeOf(layout.dtype).format.bits <= 8;
  const encoding: SdnqEncoding = {
    kind: 'sdnq',
    layout,
    arrays,
    exactIn: survivesCast ? 'BF16' : layout.scaleType,
    search,
    svdSteps: settings.svd_steps,
    codebookSteps: settings.codebook_steps,
  };
  const named = arrays.map(({ key, type, shape }) => ({ name: name.replace(/weight$/, key), type, shape }));
  const hidesShape = layout.groups === 0 || arrays[1]?.packed !== undefined || shape.length > 2;
  return { candidate, settings, tensor: { name, shape, view, encoding, arrays: named, hidesShape } };
}
