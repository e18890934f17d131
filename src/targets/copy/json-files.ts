import { editPythonJson, parsePythonJson } from '../../formats/python-json.ts';
import { modelError } from '../../runtime/errors.ts';
import type { Bundle } from './bundle.ts';

export type Fields = Record<string, unknown>;

function withText<T>({ sideFiles }: Pick<Bundle, 'sideFiles'>, name: string, use: (text: string) => T): T {
  try {
    return use(new TextDecoder().decode(sideFiles.get(name) ?? Buffer.from('{}')));
  } catch (error) {
    throw error instanceof SyntaxError
      ? modelError(`${name} is not JSON that Python can load: ${error.message}.`)
      : error;
  }
}

/** A side file's fields, in the form in which `editJsonFile` writes them again unchanged. */
export const fieldsToKeep = (bundle: Pick<Bundle, 'sideFiles'>, name: string) =>
  withText(bundle, name, parsePythonJson);

export function editJsonFile(bundle: Pick<Bundle, 'sideFiles'>, name: string, edit: (fields: Fields) => void): void {
  bundle.sideFiles.set(name, Buffer.from(withText(bundle, name, (text) => editPythonJson(text, edit))));
}

/** Adds to one of the lists in quantization_config, and in the copy that sdnq's own saver keeps beside the config. */
export function extendQuantizationList(bundle: Pick<Bundle, 'sideFiles'>, field: string, entries: string[]): void {
  const extend = (settings: Fields) =>
    Object.assign(settings, { [field]: [...new Set([settings[field] ?? [], entries].flat())] });
  if (entries.length === 0) return;
  editJsonFile(bundle, 'config.json', (fields) => extend(Object(fields.quantization_config)));
  if (bundle.sideFiles.has('quantization_config.json')) editJsonFile(bundle, 'quantization_config.json', extend);
}
