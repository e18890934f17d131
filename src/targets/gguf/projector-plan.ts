import { basename, dirname, join } from 'node:path';
import type { FloatType } from '../../codecs/types.ts';
import { asBlocks } from '../../encoders/index.ts';
import type { OutputPlan, Place } from '../../engine/plan.ts';
import { gguf } from '../../formats/gguf/values.ts';
import { type Preset, presetNamed } from './presets.ts';
import type { GgufSource, SourceTensor } from './source.ts';
import { layOutFiles } from './splits.ts';

/** llama.cpp multiplies by these, and adds or convolves the rest, which it does only in F32. */
const isMatrix = ({ name, shape }: SourceTensor) => shape.length === 2 && !/position_embd|input_projection/.test(name);

/** The file beside a text model's. A tower is small and delicate, so it keeps 16 bits, or all 32 beside an F32 model. */
export function planProjector(
  { metadata, tensors }: NonNullable<GgufSource['projector']>,
  textPath: string,
  preset: Preset | undefined,
): OutputPlan {
  const path = join(dirname(textPath), `mmproj-${basename(textPath)}`);
  const own = tensors.find(isMatrix)?.floatType ?? 'F32';
  const type: FloatType = preset?.base === 'F32' ? 'F32' : preset && own === 'F32' ? 'F16' : own;
  const typed = tensors.map((tensor) => ({ ...tensor, type: isMatrix(tensor) ? type : ('F32' as const) }));
  const { files, places } = layOutFiles(
    path,
    new Map([...metadata, ['general.file_type', gguf.u32(presetNamed(type)?.id ?? 0)]]),
    typed,
  );
  const planned = typed.map(({ name, shape, view, type }, index) => ({
    name,
    shape,
    view,
    encoding: asBlocks(view, type),
    places: [places[index] as Place],
  }));
  return { target: `mmproj:${type}`, path, isFolder: false, files, obsolete: [], tensors: planned };
}
