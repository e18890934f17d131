import { readsWhole, type View } from '../checkpoint/view.ts';
import type { ViewReader } from '../checkpoint/view-reader.ts';
import { byteLength, hasKernels } from '../codecs/types.ts';
import type { Strip } from '../encoders/encoder.ts';
import { type Encoding, kindOf } from '../encoders/index.ts';
import { isRemote } from '../io/input-file.ts';
import { roundUp } from '../runtime/sizes.ts';
import { TILE_WEIGHTS, type Tile, tileRows } from './tiles.ts';

/** A strip's floats and their decoded copy stay in a core's own cache. */
const STRIP_WEIGHTS = 1 << 15;

/** Bytes that are only copied come in long reads, the longest where each may be a request to the Hub. */
const opaqueStrip = (location: string) => (isRemote(location) ? TILE_WEIGHTS : 8 * STRIP_WEIGHTS);

/** A tile as strips that suit all of `encodings`. Each walk reuses the same buffers. */
export function stripsOf(reader: ViewReader, view: View, tile: Tile, encodings: readonly Encoding[]) {
  const { kernels } = reader;
  const { columns } = view;
  const multiple = Math.max(...encodings.map((encoding) => kindOf(encoding).rowMultiple(encoding, view)));
  // A decoded view pays for its scales at each read, so it takes taller strips.
  const isOpaque = view.kind === 'stored' && !hasKernels(view.type);
  const wanted = Math.floor(
    (isOpaque ? opaqueStrip(view.location) : view.kind === 'stored' ? STRIP_WEIGHTS : 4 * STRIP_WEIGHTS) / columns,
  );
  const tall = Math.max(...encodings.map((encoding) => kindOf(encoding).tallRows?.(encoding, view) ?? 0));
  const stripRows = Math.min(
    tile.rows,
    tall || roundUp(Math.max(1, wanted), wanted >= 4 ? Math.max(4, multiple) : multiple),
  );
  const rowsAtOnce = readsWhole(view) ? roundUp(Math.min(tile.rows, tileRows(view)), stripRows) : stripRows;
  const floats = isOpaque ? 0 : kernels.allocate((rowsAtOnce + (multiple >= 4 ? 3 : 0)) * columns * 4);
  const raw = view.kind === 'stored' ? kernels.allocate(byteLength(view.type, stripRows * columns)) : 0;

  async function* walk(): AsyncGenerator<Strip> {
    for (let row = 0; row < tile.rows; row += stripRows) {
      const [firstRow, rows] = [tile.firstRow + row, Math.min(stripRows, tile.rows - row)];
      if (view.kind === 'stored') {
        await reader.readRaw(view, firstRow * columns, rows * columns, raw);
        if (hasKernels(view.type)) reader.decode(view, raw, rows * columns, floats);
      } else if (row % rowsAtOnce === 0) {
        await reader.read(view, firstRow * columns, Math.min(rowsAtOnce, tile.rows - row) * columns, floats);
      }
      yield { firstRow, rows, floats: floats + (row % rowsAtOnce) * columns * 4, raw };
    }
  }
  return { stripRows, walk };
}
