// sdnq converts modules by the config alone, so the config and the tensors must agree on every one.
import { storedArrays } from '../codecs/sdnq/arrays.ts';
import { layoutOf } from '../codecs/sdnq/layout.ts';
import { isPlainFloat } from '../codecs/types.ts';
import { listMatches, parseSdnqConfig, settingsFor } from '../formats/sdnq-config.ts';
import type { StoredTensor } from '../formats/stored-tensor.ts';
import { ModuleMap } from '../models/modules/module-map.ts';
import type { Weights } from '../sources/weight.ts';
import { convertedKind } from '../targets/sdnq/select.ts';
import type { Fault } from './fault.ts';

type Fields = Record<string, unknown>;

export const sdnqSettingsOf = (config: Fields): Fields | undefined => {
  const settings = Object(config.quantization_config);
  return settings.quant_method === 'sdnq' ? settings : undefined;
};

/** A fault of the kind `skip-list` comes with the entries that would mend it. */
export type SdnqFault = Fault & { tensor: string; entries?: string[] };

/** `weights` are the tensors as decoded, if they can be. */
export function sdnqFaults(
  config: Fields,
  location: string,
  tensors: ReadonlyMap<string, StoredTensor>,
  weights?: Weights,
): SdnqFault[] {
  const stated = sdnqSettingsOf(config);
  if (!stated) return [];
  const recipe = parseSdnqConfig(stated, location);
  const modules = new ModuleMap(config, tensors.keys());
  const isSkipped = (name: string) => listMatches(recipe.modules_to_not_convert, modules.loadedNames(name));
  const unlisted = (tensor: string, state: string): SdnqFault => ({
    kind: 'skip-list',
    tensor,
    entries: modules.spellingsOf(tensor),
    message: `${tensor} is ${state}, but modules_to_not_convert does not name it, so the loader will miss its scale.`,
  });

  const faults = [...tensors.values()].flatMap(({ name, shape: stored, type }): SdnqFault[] => {
    const scale = tensors.get(name.replace(/\.weight$/, '.scale'));
    const isPacked = !!scale && (stored.length > 1 || !isPlainFloat(type));
    if (!name.endsWith('.weight') || (!isPacked && (stored.length < 2 || !isPlainFloat(type)))) return [];
    const shape = weights?.get(name)?.shape;
    const module = modules.describe(name, (shape ?? (isPacked ? [0, 0] : stored)).length);
    const kind = convertedKind(module, recipe);
    if (!isPacked) return kind && !module.isRebuilt && !isSkipped(name) ? [unlisted(name, 'stored as floats')] : [];
    if (isSkipped(name) || (module.kind && !kind)) {
      const cause = isSkipped(name) ? 'modules_to_not_convert names it' : 'sdnq does not convert its class of module';
      return [
        {
          kind: 'stranded',
          tensor: name,
          message: `${name} is packed, but ${cause}, so its bytes would be loaded as weights.`,
        },
      ];
    }
    if (!shape || !kind || kind === 'convTranspose') return [];
    const [, expected] = storedArrays(
      layoutOf(settingsFor(recipe, module.spellings), kind, shape, 'F32'),
      shape,
      false,
    );
    if (String(expected?.shape) === String(scale.shape)) return [];
    return [
      {
        kind: 'quantization',
        tensor: scale.name,
        message: `${scale.name} is [${scale.shape}], but the config's group size makes the loader expect [${expected?.shape}].`,
      },
    ];
  });

  const hasHiddenHead =
    /ForCausalLM|ForConditionalGeneration|LMHeadModel/.test(modules.className) &&
    modules.tiesHead &&
    !tensors.keys().some((name) => name.includes('lm_head.'));
  return hasHiddenHead && !isSkipped('lm_head.weight')
    ? [...faults, unlisted('lm_head.weight', 'tied to the embedding')]
    : faults;
}
