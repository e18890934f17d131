// Giving a text-only model the vision tower of the model that it was made from.
import type { StoredTensor } from '../../formats/stored-tensor.ts';
import { modelError } from '../../runtime/errors.ts';
import type { Bundle } from './bundle.ts';
import { editJsonFile, type Fields, fieldsToKeep } from './json-files.ts';

/** What turns images into a model's inputs. The chat template is what places them in the text. */
export const PROCESSOR_FILE = /^((video_)?(pre)?processor_config\.json|chat_template\.(json|jinja))$/i;

/** A text model's name within a whole model whose tower has the name `tower`. */
function nested(name: string, tower: string): string {
  if (tower.startsWith('visual.')) return name;
  if (!tower.startsWith('model.')) return `language_model.${name}`;
  return name.replace(
    /^model\./,
    tower.startsWith('model.vision_model.') ? 'model.text_model.' : 'model.language_model.',
  );
}

/** The base's own settings hold, but for what the donor's rotary embedding says of images. */
function textConfig(
  { architectures: _, transformers_version: __, model_type, quantization_config, ...own }: Fields,
  donor: Fields,
): Fields {
  const rope = (fields: Fields) => ({
    rope_theta: fields.rope_theta,
    ...Object(fields.rope_parameters),
    ...Object(fields.rope_scaling),
  });
  const sections = Object.entries(rope(donor)).filter(([key]) => key.startsWith('mrope'));
  const kept = { ...own, model_type: donor.model_type ?? model_type };
  if (sections.length === 0) return kept;
  return {
    ...kept,
    rope_theta: undefined,
    rope_scaling: undefined,
    rope_parameters: { rope_type: 'default', ...rope(own), ...Object.fromEntries(sections) },
  };
}

/** Makes `base` the donor's kind of model, with its own text side. Returns its tensors under their new names. */
export function adoptTower(
  base: Bundle,
  baseConfig: Fields,
  donor: Bundle,
  donorConfig: Fields,
  tower: string,
): StoredTensor[] {
  const inner = Object(donorConfig.text_config ?? donorConfig);
  if (inner.hidden_size !== undefined && inner.hidden_size !== baseConfig.hidden_size)
    throw modelError(
      `The donor's tower feeds a text model ${inner.hidden_size} wide, and the base is ${baseConfig.hidden_size} wide.`,
    );
  const imageToken = Number(donorConfig.image_token_id ?? donorConfig.image_token_index);
  if (imageToken >= Number(baseConfig.vocab_size))
    throw modelError(
      `The donor marks images with token ${imageToken}, and the base has only ${baseConfig.vocab_size} tokens.`,
    );

  const own = fieldsToKeep(base, 'config.json');
  for (const [name, bytes] of donor.sideFiles)
    if (name === 'config.json' || PROCESSOR_FILE.test(name)) base.sideFiles.set(name, bytes);
  editJsonFile(base, 'config.json', (fields) => {
    const text = textConfig(own, Object(fields.text_config ?? { ...fields, model_type: undefined }));
    // Older configs keep the text side's fields at the top.
    if (!fields.text_config) Object.assign(fields, { ...text, model_type: fields.model_type });
    else fields.text_config = text;
    Object.assign(fields, {
      tie_word_embeddings: own.tie_word_embeddings,
      quantization_config: own.quantization_config,
    });
  });
  return base.tensors.map((tensor) => ({ ...tensor, name: nested(tensor.name, tower) }));
}
