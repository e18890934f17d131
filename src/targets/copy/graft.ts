import { isDeepStrictEqual } from 'node:util';
import type { Checkpoint } from '../../checkpoint/checkpoint.ts';
import { ownerOf, roleOf } from '../../checkpoint/names.ts';
import { sdnqFaults, sdnqSettingsOf } from '../../checks/sdnq.ts';
import { isPlainFloat } from '../../codecs/types.ts';
import type { StoredTensor } from '../../formats/stored-tensor.ts';
import { parseJson } from '../../io/text.ts';
import { listOf, modelError, usageError } from '../../runtime/errors.ts';
import { type Context, notify } from '../../runtime/events.ts';
import { readComponent } from '../../sources/component.ts';
import { type Bundle, bundleOf } from './bundle.ts';
import { editJsonFile, extendQuantizationList, type Fields, fieldsToKeep } from './json-files.ts';
import { adoptTower } from './tower.ts';

/** Where each method lists the modules that it leaves in floats. */
const SKIP_FIELDS: Record<string, string> = { bitsandbytes: 'llm_int8_skip_modules', 'compressed-tensors': 'ignore' };
/** What says which modules are quantized, as opposed to how. */
const CHOOSES_MODULES = /^(modules_to_not_convert|llm_int8_skip_modules|ignore|.*version)$/;

/** The same for a module however its model nests it. */
const slotOf = (name: string) =>
  ownerOf(name).replace(
    /^((model|language_model|text_model|transformer)\.)+|(?<=^(model\.)?vision_tower\.)vision_model\./g,
    '',
  );

/** A checkpoint with the shape that each of its modules has once decoded. */
async function sideOf(checkpoint: Checkpoint, context: Context) {
  const hasConfig = !checkpoint.metadata && checkpoint.folder.spelling('config.json');
  const component = hasConfig ? await readComponent(checkpoint, '', { ...context, emit() {} }) : undefined;
  const shapes = new Map(
    [...(component?.weights ?? checkpoint.tensors).values()].map(({ name, shape }) => [slotOf(name), shape]),
  );
  return { bundle: await bundleOf(checkpoint), config: component?.config ?? {}, shapes };
}

/** Packed tensors are decoded by the config, so the result's config must be able to decode the donor's. */
function requireSameRecipe(base: Bundle, baseConfig: Fields, donor: Bundle, donorConfig: Fields): void {
  const how = ({ quantization_config: settings }: Fields) =>
    Object.entries(Object(settings)).filter(([key]) => !CHOOSES_MODULES.test(key));
  if (!baseConfig.quantization_config && sdnqSettingsOf(donorConfig)) {
    const { quantization_config: settings } = fieldsToKeep(donor, 'config.json');
    editJsonFile(base, 'config.json', (fields) => Object.assign(fields, { quantization_config: settings }));
  } else if (!isDeepStrictEqual(new Map(how(baseConfig)), new Map(how(donorConfig)))) {
    throw modelError(
      "The donor's tensors are quantized, and not with the base's settings. Decode the donor first, with --to hf:bf16.",
    );
  }
}

/** Lists the modules that are in floats, so that the loader does not look for their scales. */
function listFloats(result: Bundle, added: StoredTensor[]): void {
  const config = parseJson(
    new TextDecoder().decode(result.sideFiles.get('config.json') ?? Buffer.from('{}')),
    'config.json',
  ) as Fields;
  const method = Object(config.quantization_config).quant_method;
  if (method !== 'sdnq') {
    const floats = added.filter(
      ({ name, type, shape }) => name.endsWith('.weight') && shape.length === 2 && isPlainFloat(type),
    );
    if (method)
      extendQuantizationList(
        result,
        SKIP_FIELDS[method] ?? 'modules_to_not_convert',
        floats.map(({ name }) => ownerOf(name)),
      );
    return;
  }
  const faults = sdnqFaults(config, 'config.json', new Map(result.tensors.map((tensor) => [tensor.name, tensor])));
  const stranded = faults.find(({ entries }) => !entries);
  if (stranded) throw modelError(`${stranded.message} Decode the donor first, with --to hf:bf16.`);
  extendQuantizationList(
    result,
    'modules_to_not_convert',
    faults.flatMap(({ entries = [] }) => entries),
  );
}

/** The base with `chosen`, some of the donor's tensors, in place of or beside its own. */
export async function grafted(
  baseCheckpoint: Checkpoint,
  donorCheckpoint: Checkpoint,
  chosen: StoredTensor[],
  context: Context,
): Promise<Bundle> {
  if (!baseCheckpoint.metadata !== !donorCheckpoint.metadata)
    throw usageError('One model is GGUF and the other is not. Convert one first, with "bitpress quantize".');
  const [base, donor] = [await sideOf(baseCheckpoint, context), await sideOf(donorCheckpoint, context)];
  const slots = new Set(chosen.map(({ name }) => slotOf(name)));
  const misfits = [...slots].filter(
    (slot) => base.shapes.has(slot) && String(base.shapes.get(slot)) !== String(donor.shapes.get(slot)),
  );
  if (misfits.length > 0) {
    const shapes = misfits.map(
      (slot) => `${slot} is [${donor.shapes.get(slot)}] in the donor and [${base.shapes.get(slot)}] in the base`,
    );
    throw modelError(`The tensors do not fit: ${listOf(shapes, 3)}.`);
  }

  const { bundle } = base;
  const tower = chosen.find(({ name }) => roleOf(name) === 'vision');
  const hasTower = bundle.tensors.some(({ name }) => roleOf(name) === 'vision');
  if (tower && !hasTower && bundle.metadata)
    throw usageError('llama.cpp keeps a vision tower in a file of its own: give that file to --mmproj.');
  if (tower && !hasTower && base.config.model_type && !base.config.vision_config) {
    if (!donor.config.vision_config)
      throw modelError(
        'The donor has no config.json that describes its tower. Extract it into a folder, which takes the config along.',
      );
    bundle.tensors = adoptTower(bundle, base.config, donor.bundle, donor.config, tower.name);
    notify(
      context,
      `The result is a ${Object(donor.config.architectures)[0]}, with the donor's image processor and chat template.`,
    );
  }
  // A quantized module is one that has more than a weight.
  const isPacked =
    !bundle.metadata &&
    chosen.some(({ name }) => ownerOf(name) !== name && !name.endsWith('.weight')) &&
    !!donor.config.quantization_config;
  if (isPacked) requireSameRecipe(bundle, base.config, donor.bundle, donor.config);

  const owners = new Map(bundle.tensors.map(({ name }) => [slotOf(name), ownerOf(name)]));
  const added = chosen.map((tensor) => ({
    ...tensor,
    name: (owners.get(slotOf(tensor.name)) ?? ownerOf(tensor.name)) + tensor.name.slice(ownerOf(tensor.name).length),
  }));
  const strangers = added
    .filter(({ name }) => !owners.has(slotOf(name)) && roleOf(name) !== 'vision')
    .map(({ name }) => name);
  if (strangers.length > 0)
    notify(context, `The base had no ${listOf(strangers, 3)}. Check that its config has a place for them.`);
  const result = { ...bundle, tensors: [...bundle.tensors.filter(({ name }) => !slots.has(slotOf(name))), ...added] };
  if (!bundle.metadata) listFloats(result, added);
  return result;
}
