import { readFloats } from '../../checkpoint/read-floats.ts';
import { isPlainFloat } from '../../codecs/types.ts';
import type { Importance } from '../../encoders/blocks.ts';
import type { InputFile } from '../../io/input-file.ts';
import type { GgufSource } from './source.ts';

const WIDEST_NORM = 1 << 19;

/**
 * Importances for the output head, which llama-imatrix leaves out by default. The head's input is the
 * last norm's output, so each column's size follows that norm's gain, and no calibration is needed.
 */
export async function estimateImportances(
  inputs: InputFile[],
  { tensors }: GgufSource,
): Promise<Map<string, Importance>> {
  const named = (wanted: string) => tensors.find(({ name }) => name === wanted);
  const head = named('output.weight') ?? named('token_embd.weight');
  const norm = named('output_norm.weight');
  if (head?.shape.length !== 2 || !norm || String(norm.shape) !== String(head.shape[1])) return new Map();
  if (!isPlainFloat(norm.storedType ?? 'F32') || norm.view.columns > WIDEST_NORM) return new Map();
  const values = (await readFloats(inputs, norm.view)).map((gain) => gain * gain);
  // A norm that is not finite stops the job when its own tile is checked.
  return new Map(values.every(Number.isFinite) ? [[head.name, { values }]] : []);
}
