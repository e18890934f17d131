import type { TypeName } from '../codecs/types.ts';
import type { InputFile } from '../io/input-file.ts';
import { modelError } from '../runtime/errors.ts';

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
}

export function wrongLength(file: InputFile, expected: number): Error {
  const cause = file.size < expected ? 'It was probably cut short' : 'Something was appended to it';
  return modelError(
    `${file.location} should be ${expected} bytes long by its header, but is ${file.size}. ${cause}: fetch it again.`,
  );
}
