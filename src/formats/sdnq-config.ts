// SDNQ's quantization_config, and how its lists pick out modules.
import { createContext, Script } from 'node:vm';
import { z } from 'zod';
import { dtypeOf, isDtype } from '../codecs/sdnq/dtypes.ts';
import { checkShape } from '../io/text.ts';
import { modelError } from '../runtime/errors.ts';

const dtype = z.string().refine(isDtype, 'not an SDNQ type, such as uint4, int8 or float8_e4m3fn');
const scaleDtype = z.string().refine((name) => name === 'none' || isDtype(name), 'not an SDNQ type or "none"');
const names = z
  .union([z.array(z.string()), z.string().transform((name) => [name])])
  .nullish()
  .transform((list) => list ?? []);
const byPattern = <T extends z.ZodType>(value: T) =>
  z
    .record(z.string(), value)
    .nullish()
    .transform((entries) => entries ?? {});
const flag = z.boolean().default(false);

/** The fields that can differ from module to module. */
const moduleFields = {
  weights_dtype: dtype.default('int8'),
  scale_dtype: scaleDtype.nullable().default(null),
  zero_point_dtype: scaleDtype.nullable().default(null),
  quantized_matmul_dtype: z.enum(['int8', 'uint8', 'fp8', 'float8_e4m3fn', 'fp16', 'float16']).nullable().default(null),
  group_size: z.int().min(-2).default(0),
  hadamard_group_size: z.int().min(1).default(256),
  svd_rank: z.int().min(1).max(1024).default(32),
  svd_steps: z.int().min(0).max(100).default(8),
  codebook_steps: z.int().min(0).max(1000).default(24),
  dequantize_fp32: z.boolean().default(true),
  use_svd: flag,
  use_hadamard: flag,
  use_codebook: flag,
  use_codebook_scale: flag,
  use_quantized_matmul: flag,
  use_quantized_matmul_conv: flag,
};

const moduleSchema = z.strictObject(moduleFields);
export type ModuleSettings = z.infer<typeof moduleSchema>;
export const MODULE_FIELDS = Object.keys(moduleFields) as (keyof ModuleSettings)[];

/** Checked like a whole set of settings, but only what it states is kept. */
const override = z.record(z.string(), z.unknown()).superRefine((stated, context) => {
  for (const { message, path } of moduleSchema.safeParse(stated).error?.issues ?? [])
    context.addIssue({ code: 'custom', message, path });
});

const configSchema = z.object({
  ...moduleFields,
  quant_method: z.literal('sdnq').default('sdnq'),
  sdnq_version: z.string().nullish(),
  is_training: z.literal(false).nullish(),
  modules_to_not_convert: names,
  modules_to_not_use_matmul: names,
  modules_dtype_dict: byPattern(names),
  modules_quant_config: byPattern(override),
  quant_conv: flag,
  quant_embedding: flag,
  add_skip_keys: z.boolean().default(true),
  minimum_allowed_numel: z.int().default(16384),
  minimum_allowed_channel_size: z.int().default(32),
  use_dynamic_quantization: flag,
  dynamic_loss_threshold: z.number().nullable().default(null),
  dynamic_loss_average_error_weight: z.number().min(0).default(0.5),
  dynamic_loss_max_row_error_weight: z.number().min(0).default(0.3),
  dynamic_loss_max_error_weight: z.number().min(0).default(0.2),
  weights_dtype_order: z
    .union([z.array(dtype), z.enum(['full', 'auto', 'default'])])
    .nullable()
    .default(null),
});

export type SdnqConfig = z.infer<typeof configSchema>;
export const CONFIG_FIELDS = Object.keys(configSchema.shape);

export function isOlderThan({ sdnq_version: version }: Pick<SdnqConfig, 'sdnq_version'>, release: string): boolean {
  return !!version && version.localeCompare(release, 'en', { numeric: true }) < 0;
}

const MINIMUM = /^minimum_(?:(u?)int(\d+)|(\d+)bits?)$/;

export function parseSdnqConfig(fields: Record<string, unknown>, location: string): SdnqConfig {
  const config = checkShape(fields, configSchema, location);
  if (fields.dequantize_fp32 === undefined && isOlderThan(config, '0.1.6')) config.dequantize_fp32 = false;
  const unknown = Object.keys(config.modules_dtype_dict).find((key) => !isDtype(raised(key, 'uint1') ?? 'uint1'));
  if (unknown) throw modelError(`${location}: "${unknown}" in modules_dtype_dict is not an SDNQ type.`);
  return config;
}

/** What a key of modules_dtype_dict makes of a type: `minimum_6bit` and its like only widen. */
function raised(key: string, current: string): string | undefined {
  const [, unsigned, named, counted] = MINIMUM.exec(key) ?? [];
  const bits = Number(named ?? counted);
  if (!bits) return key;
  return dtypeOf(current).format.bits < bits ? `${unsigned || bits <= 4 ? 'u' : ''}int${bits}` : undefined;
}

const matching = new Script('spellings.some((name) => pattern.test(name))');
const sandbox = createContext();

/** A pattern comes from a stranger's config, and a hostile one can take years to fail. */
function testPattern(entry: string, spellings: readonly string[]): boolean {
  try {
    const source = entry.replace(/\.?\*/g, (wildcard) => (wildcard === '*' ? '.*' : '\\..*'));
    Object.assign(sandbox, { spellings, pattern: new RegExp(`^(?:${source})`) });
    return matching.runInContext(sandbox, { timeout: 2000 });
  } catch {
    throw modelError(
      `The SDNQ module pattern ${JSON.stringify(entry.slice(0, 80))} is not a regular expression that can be run.`,
    );
  }
}

/** Whether any entry picks out a parameter that goes by any of these names. */
export function listMatches(entries: readonly string[], spellings: readonly string[]): boolean {
  const exact = new Set(spellings.flatMap((name) => [name, ...name.split('.')]));
  return entries.some((entry) => {
    if (entry.startsWith('.')) return spellings.some((name) => name.startsWith(entry.slice(1)));
    return exact.has(entry) || (entry.includes('*') && testPattern(entry, spellings));
  });
}

/** A module's settings, in the loader's order of precedence. */
export function settingsFor(config: SdnqConfig, spellings: readonly string[]): ModuleSettings {
  const [, stated] =
    Object.entries(config.modules_quant_config).find(([pattern]) => listMatches([pattern], spellings)) ?? [];
  const settings = {
    ...Object.fromEntries(MODULE_FIELDS.map((field) => [field, config[field]])),
    ...stated,
  } as ModuleSettings;
  for (const [key, entries] of Object.entries(config.modules_dtype_dict)) {
    const name = listMatches(entries, spellings) ? raised(key, settings.weights_dtype) : undefined;
    if (name === undefined) continue;
    settings.weights_dtype = name;
    break;
  }
  const withoutMatmul = listMatches(config.modules_to_not_use_matmul, spellings);
  return withoutMatmul ? { ...settings, use_quantized_matmul: false, use_quantized_matmul_conv: false } : settings;
}
