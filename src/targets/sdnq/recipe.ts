import { basename } from 'node:path';
import { z } from 'zod';
import { isUnsignedInteger } from '../../codecs/sdnq/arrays.ts';
import { dtypeOf, isDtype } from '../../codecs/sdnq/dtypes.ts';
import {
  CONFIG_FIELDS,
  isOlderThan,
  type ModuleSettings,
  parseSdnqConfig,
  type SdnqConfig,
} from '../../formats/sdnq-config.ts';
import { LocalFile } from '../../io/local-file.ts';
import { readJson } from '../../io/text.ts';
import { BitpressError, usageError } from '../../runtime/errors.ts';
import { type Context, notify } from '../../runtime/events.ts';

export interface SdnqOptions {
  /** A quantization_config, or a config.json that holds one, to take as the recipe. */
  config?: string | undefined;
  /** Inputs that share a scale. 0 is sdnq's default for the type, -1 a whole row, -2 the whole tensor. */
  groupSize?: number | undefined;
  /** Keep a low-rank part of this rank in floats, and quantize only the rest. */
  svdRank?: number | undefined;
  /** Give each module the narrowest type, from the target's up, whose loss is within sdnq's threshold or this one. */
  dynamic?: boolean | number | undefined;
  /** Any other fields of a quantization_config, under sdnq's own names. They overrule `config`. */
  sdnq?: Record<string, unknown> | undefined;
}

/** A codebook holds a table for every group, so beyond this it is larger than the weights. */
const WIDEST_CODEBOOK = 16;

export function requireUsable({ weights_dtype: name, use_codebook: hasCodebook }: ModuleSettings): void {
  const dtype = dtypeOf(name);
  if (hasCodebook && !(isUnsignedInteger(dtype) && dtype.format.bits <= WIDEST_CODEBOOK)) {
    throw usageError(
      `A codebook needs an unsigned integer type of at most ${WIDEST_CODEBOOK} bits, such as uint4, and the type is ${name}.`,
    );
  }
}

async function savedRecipe(path: string, context: Context): Promise<SdnqConfig> {
  const fields = z.record(z.string(), z.unknown());
  const saved = await readJson(
    new LocalFile(path, basename(path)),
    z.union([z.object({ quantization_config: fields }).transform((config) => config.quantization_config), fields]),
  );
  if (!CONFIG_FIELDS.some((field) => field in saved)) throw usageError(`${path} holds no SDNQ quantization_config.`);
  const recipe = parseSdnqConfig(saved, path);
  if (isOlderThan(recipe, '0.3.0') && recipe.dynamic_loss_threshold !== null) {
    notify(context, `The threshold in ${basename(path)} belongs to the loss of an older sdnq, and is not used.`);
    recipe.dynamic_loss_threshold = null;
  }
  // The types that an earlier search found are replayed, not searched for again.
  recipe.use_dynamic_quantization &&= Object.keys(recipe.modules_dtype_dict).length === 0;
  return recipe;
}

/** The saved recipe, overruled by the options. */
export async function readRecipe(
  dtype: string | undefined,
  options: SdnqOptions,
  context: Context,
): Promise<SdnqConfig> {
  const { groupSize, svdRank, dynamic, sdnq = {} } = options;
  if (dtype && !isDtype(dtype))
    throw usageError(`"${dtype}" is not an SDNQ type. Choose one such as uint4, int8 or float8_e4m3fn.`);
  if (!dtype && !options.config && !sdnq.weights_dtype)
    throw usageError('--to sdnq needs a type, as in sdnq:uint4, or a --config.');
  const unknown = Object.keys(sdnq).find((field) => !CONFIG_FIELDS.includes(field));
  if (unknown) throw usageError(`"${unknown}" is not an SDNQ setting. Choose from ${CONFIG_FIELDS.join(', ')}.`);
  const stated = {
    weights_dtype: dtype,
    group_size: groupSize,
    svd_rank: svdRank || undefined,
    use_svd: svdRank === undefined ? undefined : svdRank !== 0,
    use_dynamic_quantization: dynamic === undefined ? undefined : dynamic !== false,
    dynamic_loss_threshold: typeof dynamic === 'number' ? dynamic : undefined,
  };
  const saved = options.config ? await savedRecipe(options.config, context) : {};
  const given = Object.fromEntries(Object.entries(stated).filter(([, value]) => value !== undefined));
  try {
    const recipe = parseSdnqConfig({ ...saved, ...sdnq, ...given }, 'The SDNQ settings');
    requireUsable(recipe);
    return recipe;
  } catch (error) {
    throw error instanceof BitpressError ? usageError(error.message) : error;
  }
}
