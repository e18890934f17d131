import type { TypeName } from '../codecs/types.ts';
import type { InputFile } from '../io/input-file.ts';
import { modelError } from '../runtime/errors.ts';
import { product } from '../runtime/sizes.ts';

/** A tensor as it lies in a file. */
export interface StoredTensor {
  name: string;
  type: TypeName;
  /** Outermost axis first, as in PyTorch. */
  shape: number[];
  file: InputFile;
  /** From the start of the file. */
  offset: number;
  bytes: number;
  /** A matrix whose columns, not rows, lie one after another. */
  isTransposed?: boolean;
  /** The shape that packed codes stand for, where the file records it. */
  originalShape?: number[] | undefined;
  /** The metadata in its safetensors file's header. */
  notes?: Record<string, string> | undefined;
}

/** `tensors` are those of the file in their order, if they are known. */
export function wrongLength(file: InputFile, expected: number, tensors: StoredTensor[] = []): Error {
  const cut = tensors.find(({ offset, bytes }) => offset + bytes > file.size);
  const row = cut && Math.floor((Math.max(0, file.size - cut.offset) / cut.bytes) * product(cut.shape.slice(0, -1)));
  const cause =
    file.size > expected
      ? 'Something was appended to it'
      : `It was probably cut short${cut ? `, from row ${row} of ${cut.name} on` : ''}`;
  return modelError(
    `${file.location} should be ${expected} bytes long by its header, but is ${file.size}. ${cause}: fetch it again.`,
  );
}
