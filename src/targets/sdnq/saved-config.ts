import { hasOffset } from '../../codecs/groups.ts';
import { dtypeOf } from '../../codecs/sdnq/dtypes.ts';
import { MODULE_FIELDS, type SdnqConfig } from '../../formats/sdnq-config.ts';
import type { Module, ModuleMap } from '../../models/modules/module-map.ts';
import type { ModulePlan } from './module-plan.ts';

/** The release whose reading of these fields the files follow. */
const SDNQ_VERSION = '0.3.0';
const MATMUL_FLAGS = ['use_quantized_matmul', 'use_quantized_matmul_conv'] as const;
/** The loader ignores these at the top level, and obeys them only in a module's own settings. */
const SCALE_FIELDS = ['scale_dtype', 'zero_point_dtype', 'use_codebook_scale'] as const;

const namesOf = (plans: ModulePlan[]) => plans.flatMap(({ candidate }) => candidate.module.spellings);

/** One entry that skips every module but the quantized ones, and so covers those that the files do not show. */
function allBut(names: string[]): string {
  return `*^(?!(?:\\w+\\.)?(?:${names.map((name) => name.replace(/\W/g, (mark) => (mark === '*' ? '[\\x2a]' : `\\${mark}`))).join('|')})$)`;
}

function skipList(plans: ModulePlan[], skipped: Module[], modules: ModuleMap, isUnsure: boolean): string[] {
  const quantized = new Set(namesOf(plans));
  const tied = [...(modules.surveyed?.tied ?? []), ...(modules.library === 'transformers' ? ['lm_head.weight'] : [])];
  const isPlainName = (name: string) => /^[\w.]+\.weight$/.test(name);
  // Experts are many, and transformers 5 fuses them into parameters that need no entry. This one is for older releases.
  const isExpert = (name: string) => name.includes('.experts.');
  const listed = [
    ...skipped.flatMap(({ spellings }) => spellings),
    ...tied.filter(isPlainName).flatMap((name) => modules.spellingsOf(name)),
  ];
  const short = quantized.values().some(isExpert) ? listed : listed.map((name) => (isExpert(name) ? 'experts' : name));
  const needsCatchAll = isUnsure || !modules.surveyed || !tied.every(isPlainName);
  return [...new Set(short.filter((name) => !quantized.has(name))), ...(needsCatchAll ? [allBut([...quantized])] : [])];
}

function overrides(plans: ModulePlan[], recipe: SdnqConfig): SdnqConfig['modules_quant_config'] {
  const general = MODULE_FIELDS.filter((field) => field !== 'weights_dtype');
  const entries = plans.map((plan) => {
    const { settings } = plan;
    const differs = general.filter(
      (field) => settings[field] !== recipe[field] && (settings[field] || !MATMUL_FLAGS.some((flag) => flag === field)),
    );
    const fields = [...differs, ...((settings.scale_dtype ?? settings.zero_point_dtype) ? SCALE_FIELDS : [])];
    return { plan, stated: Object.fromEntries(fields.map((field) => [field, settings[field]])) };
  });
  const [first] = entries;
  if (
    first &&
    Object.keys(first.stated).length > 0 &&
    entries.every(({ stated }) => JSON.stringify(stated) === JSON.stringify(first.stated))
  ) {
    return { '*': first.stated };
  }
  return Object.fromEntries(
    entries.flatMap(({ plan, stated }) =>
      Object.keys(stated).length > 0 ? namesOf([plan]).map((name) => [name, stated]) : [],
    ),
  );
}

/** The quantization_config for exactly these modules. Patterns are replaced by the names that they picked out. */
export function savedConfig(
  recipe: SdnqConfig,
  plans: ModulePlan[],
  skipped: Module[],
  modules: ModuleMap,
  isUnsure: boolean,
) {
  const { name, format } = dtypeOf(recipe.weights_dtype);
  const typeOf = ({ tensor }: ModulePlan) => tensor.encoding.layout.dtype;
  const byType = Map.groupBy(
    plans.filter((plan) => recipe.use_dynamic_quantization || typeOf(plan) !== name),
    typeOf,
  );
  const config = {
    ...recipe,
    sdnq_version: SDNQ_VERSION,
    weights_dtype: name,
    is_integer: format.kind === 'whole',
    is_unsigned: hasOffset(format),
    is_training: false,
    modules_to_not_convert: skipList(plans, skipped, modules, isUnsure),
    modules_dtype_dict: Object.fromEntries([...byType].map(([type, members]) => [type, namesOf(members)])),
    modules_quant_config: overrides(plans, recipe),
    modules_to_not_use_matmul: namesOf(
      plans.filter(({ settings }) => MATMUL_FLAGS.some((flag) => recipe[flag] && !settings[flag])),
    ),
  };
  return Object.fromEntries(Object.entries(config).sort(([a], [b]) => (a < b ? -1 : 1)));
}
