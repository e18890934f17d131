// Plain floats and llama.cpp's block types: one array of whole blocks.
import { conditionImportance } from '../codecs/importance.ts';
import type { DecodeKernel, EncodeKernel } from '../codecs/kernels.ts';
import { byteLength, hasKernels, isQuantized, TYPES, type TypeName } from '../codecs/types.ts';
import type { EncodingKind, PartWriter } from './encoder.ts';

/** One f32 for each column: in a file, for each run of `matrixRows` rows, or given outright. */
export type Importance = { location: string; offset: number; matrixRows: number } | { values: Float32Array };

export interface BlockEncoding {
  kind: 'blocks';
  type: TypeName;
  /** The view is stored in this type already, so its bytes are kept. */
  copies: boolean;
  importance?: Importance | undefined;
}

const isGrid = (type: TypeName) => /^IQ[123]/.test(type);

export const blocks: EncodingKind<BlockEncoding> = {
  label: ({ type }) => type,
  parts: ({ type }, { rows, columns }) => [{ bytes: byteLength(type, rows * columns) }],
  rowMultiple: ({ type }) => (isQuantized(type) ? 4 : 1),
  takesWhole: () => false,
  steering: ({ type, copies }) => (isQuantized(type) && !copies ? { rotation: 0 } : undefined),
  extraMemory: () => 0,
  tolerance: ({ type, importance }) => ({
    // A grid type has so few bits that serving the important columns can cost the others more than their size.
    relative: (TYPES[type].errorLimit ?? 0) * (importance && isGrid(type) ? 2 : 1),
    smallestStep: isGrid(type) ? 1e-5 : isQuantized(type) ? 1e-6 : type === 'F32' ? 0 : 6e-8,
    overflows: isQuantized(type) ? `${type}'s F16 scales` : type,
  }),
  create({ type, copies, importance }, { reader, shape: { columns }, firstRow, stripRows, parts }) {
    const { kernels } = reader;
    const decoded = copies ? 0 : kernels.allocate(stripRows * columns * 4);
    const [encode, decode] = [
      kernels.exports[`encode${type}`] as EncodeKernel,
      kernels.exports[`decode${type}`] as DecodeKernel,
    ];
    let weights = importance ? kernels.allocate(columns * 4) : 0;
    return {
      async prepare() {
        if (!importance) return;
        if ('values' in importance) kernels.floats(weights, columns).set(importance.values);
        else {
          const offset = importance.offset + Math.floor(firstRow / importance.matrixRows) * columns * 4;
          await reader.readBytes(importance.location, offset, kernels.bytes(weights, columns * 4));
        }
        if (!conditionImportance(kernels.floats(weights, columns))) weights = 0;
      },
      encode({ rows, floats, raw }) {
        const bytes = byteLength(type, rows * columns);
        const out = (parts[0] as PartWriter).next(bytes);
        if (copies) {
          kernels.copy(raw, bytes, out);
          return hasKernels(type) ? floats : undefined;
        }
        encode(floats, rows, columns, weights, out);
        decode(out, rows * columns, decoded);
        return decoded;
      },
      async encodeSteered({ rows, floats }, solve) {
        using _ = kernels.scope();
        const { blockSize, blockBytes } = TYPES[type];
        const [rowBytes, packed] = [byteLength(type, columns), kernels.allocate(rows * blockBytes)];
        const out = (parts[0] as PartWriter).next(rows * rowBytes);
        kernels.copy(floats, rows * columns * 4, decoded);
        await solve(decoded, {
          blockSize,
          round({ values, first, importance }) {
            conditionImportance(kernels.floats(importance, blockSize));
            encode(values, rows, blockSize, importance, packed);
            const [memory, start] = [
              kernels.bytes(0, Math.max(packed + rows * blockBytes, out + rows * rowBytes)),
              out + byteLength(type, first),
            ];
            for (let row = 0; row < rows; row++)
              memory.copyWithin(start + row * rowBytes, packed + row * blockBytes, packed + (row + 1) * blockBytes);
          },
        });
        decode(out, rows * columns, decoded);
        return decoded;
      },
    };
  },
};
