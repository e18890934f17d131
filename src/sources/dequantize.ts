import type { Checkpoint } from '../checkpoint/checkpoint.ts';
import { type FloatType, isPlainFloat } from '../codecs/types.ts';
import type { StoredTensor } from '../formats/stored-tensor.ts';
import { readFields } from '../io/text.ts';
import type { ModuleMap } from '../models/modules/module-map.ts';
import { listOf, modelError } from '../runtime/errors.ts';
import { type Context, notify } from '../runtime/events.ts';
import { bitsandbytes } from './quantized/bitsandbytes.ts';
import { compressedTensors } from './quantized/compressed-tensors.ts';
import { fp8 } from './quantized/fp8.ts';
import { awq, gptq } from './quantized/gptq.ts';
import { mxfp4 } from './quantized/mxfp4.ts';
import { quip } from './quantized/quip.ts';
import { Pile, type Scheme } from './quantized/scheme.ts';
import { sdnq } from './quantized/sdnq.ts';
import { floatTypeNamed, isFloat8, plainWeight, type Weights } from './weight.ts';

type Fields = Record<string, unknown>;

/** By `quant_method`. */
const SCHEMES = new Map<string, Scheme>(
  Object.entries({
    awq,
    bitsandbytes,
    'compressed-tensors': compressedTensors,
    fp8,
    fbgemm_fp8: fp8,
    gptq,
    mxfp4,
    'quip#': quip,
    sdnq,
  }),
);

/** False for a method that may be sound, but that we cannot look into. */
export function isDecodable(config: Fields): boolean {
  const { quant_method: method } = Object(config.quantization_config);
  return !method || SCHEMES.has(String(method).toLowerCase());
}

/** Scales for activations and the attention cache, which are no part of the weights. */
const RUN_TIME_SCALES = /\.((input|output|activation|[kvq]|kv|prob)_(global_)?(scale(_ub)?|zero_point))$/;
const COMPANION =
  /\.(Qidxs|qweight|qzeros|g_idx|SCB|svd_up|weight_(packed|scale|scale_inv|zero_point)|weight\.(absmax|quant_map))$|_proj_(blocks|scale_inv)$/;

async function findSettings(
  { folder }: Checkpoint,
  config: Fields,
  location: string,
): Promise<{ settings: Fields; location: string } | undefined> {
  const stated = config.quantization_config ?? (config.text_config as Fields | undefined)?.quantization_config;
  if (stated instanceof Object) return { settings: stated as Fields, location };
  if (config.quip_params instanceof Object)
    return { settings: { ...config.quip_params, quant_method: 'quip#' }, location };
  // Older GPTQ repos, and sdnq's own saver, keep the settings in a file apart.
  const [gptqFile, sdnqFile] = [folder.find('quantize_config.json'), folder.find('quantization_config.json')];
  const file = gptqFile ?? sdnqFile;
  if (!file) return undefined;
  return {
    settings: {
      quant_method: gptqFile ? 'gptq' : 'sdnq',
      ...(await readFields(file)),
    },
    location: file.location,
  };
}

/** The type that the config names, or else that of the largest plain weight. */
function modelTypeOf(config: Fields, tensors: Iterable<StoredTensor>): FloatType {
  const floats = [...tensors].filter(({ type, name }) => isPlainFloat(type) && /\.(weight|bias)$/.test(name));
  const largest = floats.reduce<StoredTensor | undefined>(
    (most, tensor) => (tensor.bytes > (most?.bytes ?? 0) ? tensor : most),
    undefined,
  );
  return floatTypeNamed(config.dtype ?? config.torch_dtype) ?? (largest?.type as FloatType | undefined) ?? 'BF16';
}

/** Packed bytes must never pass for weights, so whatever no scheme has claimed stops the job. */
function refuseLeftovers({ folder }: Checkpoint, tensors: Map<string, StoredTensor>, method: string | undefined): void {
  const isPacked = ({ name, type }: StoredTensor) =>
    name.endsWith('.weight') && !isPlainFloat(type) && type !== 'F64' && !(isFloat8(type) && !method);
  const hasScale = ({ name, type }: StoredTensor) =>
    isFloat8(type) &&
    /weight$/.test(name) &&
    ['scale', 'scale_weight'].some((key) => tensors.has(name.replace(/weight$/, key)));
  const left = [...tensors.values()].filter(
    (tensor) => isPacked(tensor) || hasScale(tensor) || COMPANION.test(tensor.name),
  );
  if (left.length === 0) return;
  const names = listOf(
    left.map(({ name, type }) => `${name} (${type})`),
    4,
  );
  const cause = method
    ? `a scale or another tensor that ${method} needs for them is missing`
    : 'its config has no quantization_config to decode them by';
  throw modelError(
    `${folder.label} holds quantized tensors, but ${cause}: ${names}. Fetch it again, or start from the original model.`,
  );
}

/** A checkpoint's tensors as the unquantized model has them. Nothing is decoded until a tile asks for it. */
export async function dequantize(
  checkpoint: Checkpoint,
  config: Fields,
  configLocation: string,
  modules: ModuleMap,
  context: Context,
): Promise<Weights> {
  const tensors = new Map(checkpoint.tensors);
  const type = modelTypeOf(config, tensors.values());
  const found = await findSettings(checkpoint, config, configLocation);
  const method =
    found &&
    String(
      found.settings.quant_method ??
        (found.settings.load_in_4bit || found.settings.load_in_8bit ? 'bitsandbytes' : 'unnamed'),
    ).toLowerCase();
  const weights: Weights = new Map();
  if (found && method) {
    const scheme = SCHEMES.get(method);
    if (!scheme)
      throw modelError(
        `${found.location} names the quantization method "${method}". Supported: ${[...SCHEMES.keys()].join(', ')}.`,
      );
    for (const name of tensors.keys()) if (RUN_TIME_SCALES.test(name)) tensors.delete(name);
    for (const weight of await scheme(new Pile({ ...found, tensors, modules, type, config })))
      weights.set(weight.name, weight);
  }
  refuseLeftovers(checkpoint, tensors, method);
  const lossy = weights.size > 0 ? method : tensors.values().some((tensor) => isFloat8(tensor.type)) && '8-bit floats';
  if (lossy)
    notify(
      context,
      `${checkpoint.name} is already quantized (${lossy}): the output cannot be closer to the original than that.`,
    );
  return new Map([...tensors.values().map((tensor) => [tensor.name, plainWeight(tensor, type)] as const), ...weights]);
}
