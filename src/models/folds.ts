// Scales moved from the rows of one tensor into the columns of those that read them, which leaves the model's function
// as it is. Each is a whole power of 2^(1/8), and is recorded in the metadata.
import { derived, type View, valuesView } from '../checkpoint/view.ts';
import { decodeValue, type GgufMetadata, gguf } from '../formats/gguf/values.ts';
import { modelError } from '../runtime/errors.ts';

/** The number is the version of this record. */
const PREFIX = 'bitpress.folded.1.';
export const STEPS_AN_OCTAVE = 8;

type Axis = 'rows' | 'columns';

export const foldEntry = (tensor: string, axis: Axis, steps: Int8Array) =>
  [`${PREFIX}${tensor}.${axis}`, gguf.i8s(steps)] as const;

export const isFoldKey = (key: string) => key.startsWith(PREFIX);

/** What each row or column of a tensor has been multiplied by. */
export function foldedScales(metadata: GgufMetadata, tensor: string, axis: Axis): Float32Array | undefined {
  const value = metadata.get(`${PREFIX}${tensor}.${axis}`);
  return value && Float32Array.from([decodeValue(value)].flat(), (steps) => 2 ** (Number(steps) / STEPS_AN_OCTAVE));
}

/** A tensor of the original, with the scales that `metadata` records for it. */
export function withFolds<Tensor extends { name: string; view: View }>(tensor: Tensor, metadata: GgufMetadata): Tensor {
  const [rows, columns] = (['rows', 'columns'] as const).map((axis) => {
    const scales = foldedScales(metadata, tensor.name, axis);
    if (scales && scales.length !== tensor.view[axis])
      throw modelError(
        `${PREFIX}${tensor.name}.${axis} has ${scales.length} values, and the tensor has ${tensor.view[axis]} ${axis}. The file is damaged, or is of another model.`,
      );
    return scales;
  });
  let { view } = tensor;
  if (columns) view = derived('byColumns', view, { factors: valuesView(columns), divides: false });
  if (rows)
    view = derived('scaled', view, {
      scales: { kind: 'values', rows: rows.length, columns: 1, values: rows },
      block: [1, view.columns],
    });
  return { ...tensor, view };
}
