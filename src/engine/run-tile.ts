import { closeSync, openSync, writeSync } from 'node:fs';
import { crc32 } from 'node:zlib';
import { type ReadBytes, RowReader } from '../checkpoint/read-rows.ts';
import type { View } from '../checkpoint/view.ts';
import { conditionImportance } from '../codecs/importance.ts';
import type { DecodeKernel, EncodeKernel, Kernels } from '../codecs/kernels.ts';
import { byteLength, hasKernels, type TypeName } from '../codecs/types.ts';
import { isRemote } from '../io/input-file.ts';
import { readExactly } from '../io/local-file.ts';
import { KiB, roundUp } from '../runtime/sizes.ts';
import type { Importance } from './plan.ts';
import { type Distance, measureExactly, requireCloseness } from './tile-check.ts';
import type { Tile } from './tiles.ts';

/** One output's share of a tile. */
export interface Sink {
  name: string;
  type: TypeName;
  importance?: Importance | undefined;
  path: string;
  offset: number;
}

export interface TileTask extends Tile {
  view: View;
  sinks: Sink[];
}

/** What is known of one sink's bytes once they are written. */
export interface TileResult extends Distance {
  checksum: number;
}

/** A strip's floats and their decoded copy stay in a core's own cache. */
const STRIP_WEIGHTS = 1 << 15;
/** Small writes cost the kernel more for each byte. */
const WRITE_BYTES = 512 * KiB;

type OpenFile = (path: string, flags: string) => number;

/** Encodes, checks and writes one sink's rows, strip by strip. */
class SinkWriter {
  readonly result: TileResult = { checksum: 0, energy: 0, error: 0 };
  readonly #kernels: Kernels;
  readonly #sink: Sink;
  readonly #view: View;
  readonly #descriptor: number;
  readonly #buffer: number;
  #buffered = 0;
  #written = 0;
  importance = 0;

  constructor(kernels: Kernels, sink: Sink, view: View, stripRows: number, open: OpenFile) {
    this.#kernels = kernels;
    this.#sink = sink;
    this.#view = view;
    this.#descriptor = open(sink.path, 'r+');
    this.#buffer = kernels.allocate(WRITE_BYTES + byteLength(sink.type, stripRows * view.columns));
  }

  /** Rows that already have the wanted type keep their bytes. */
  get copies(): boolean {
    return this.#view.kind === 'stored' && this.#view.type === this.#sink.type;
  }

  add(strip: Tile, floats: number, raw: number, spare: number): void {
    const { type, name } = this.#sink;
    const { columns } = this.#view;
    const kernels = this.#kernels;
    const count = strip.rows * columns;
    const bytes = byteLength(type, count);
    const out = this.#buffer + this.#buffered;
    if (this.copies) kernels.bytes(out, bytes).set(kernels.bytes(raw, bytes));
    else {
      (kernels.exports[`encode${type}`] as EncodeKernel)(floats, strip.rows, columns, this.importance, out);
      (kernels.exports[`decode${type}`] as DecodeKernel)(out, count, spare);
    }
    if (hasKernels(type)) {
      const decoded = this.copies ? floats : spare;
      const rows = { name, type, firstRow: strip.firstRow, columns };
      let distance = kernels.compare(floats, decoded, count);
      if (!Number.isFinite(distance.energy + distance.error)) {
        distance = measureExactly(rows, kernels.floats(floats, count), kernels.floats(decoded, count));
      }
      requireCloseness(rows, count, distance);
      this.result.energy += distance.energy;
      this.result.error += distance.error;
    }
    this.#buffered += bytes;
    if (this.#buffered >= WRITE_BYTES) this.flush();
  }

  flush(): void {
    const bytes = this.#kernels.bytes(this.#buffer, this.#buffered);
    if (bytes.length > 0) this.result.checksum = crc32(bytes, this.result.checksum);
    for (let done = 0; done < bytes.length; ) {
      done += writeSync(this.#descriptor, bytes, done, bytes.length - done, this.#sink.offset + this.#written + done);
    }
    this.#written += bytes.length;
    this.#buffered = 0;
  }
}

/** Reads a tile once, and for each sink encodes it, decodes it again, compares, and writes it in place. */
export async function runTile(kernels: Kernels, task: TileTask, readStreamed: ReadBytes): Promise<TileResult[]> {
  using _ = kernels.scope();
  using files = new DisposableStack();
  const open: OpenFile = (path, flags) => files.adopt(openSync(path, flags), closeSync);
  const inputs = new Map<string, number>();
  const readBytes: ReadBytes = (location, offset, into) =>
    isRemote(location)
      ? readStreamed(location, offset, into)
      : readExactly(
          inputs.getOrInsertComputed(location, () => open(location, 'r')),
          location,
          offset,
          into,
        );
  const reader = new RowReader(kernels, readBytes);

  const { view } = task;
  const { columns } = view;
  const stripRows = roundUp(Math.min(task.rows, STRIP_WEIGHTS / columns), 4);
  // Any band of a transposed view takes a pass over its whole source, so the tile is read in one go.
  const rowsAtOnce = view.kind === 'transposed' ? roundUp(task.rows, 4) : stripRows;
  const floats = kernels.allocate(rowsAtOnce * columns * 4);
  const spare = kernels.allocate(stripRows * columns * 4);
  const raw = view.kind === 'stored' ? kernels.allocate(byteLength(view.type, stripRows * columns)) : 0;
  const writers: SinkWriter[] = [];
  for (const sink of task.sinks) {
    const writer = new SinkWriter(kernels, sink, view, stripRows, open);
    writers.push(writer);
    if (!sink.importance) continue;
    const address = kernels.allocate(columns * 4);
    if ('values' in sink.importance) kernels.floats(address, columns).set(sink.importance.values);
    else await readBytes(sink.importance.location, sink.importance.offset, kernels.bytes(address, columns * 4));
    if (conditionImportance(kernels.floats(address, columns))) writer.importance = address;
  }

  for (let row = 0; row < task.rows; row += stripRows) {
    const strip = { firstRow: task.firstRow + row, rows: Math.min(stripRows, task.rows - row) };
    if (view.kind === 'stored') {
      await reader.readRaw(view, strip.firstRow * columns, strip.rows * columns, raw);
      if (hasKernels(view.type)) reader.decode(view, raw, strip.rows * columns, floats);
    } else if (row % rowsAtOnce === 0) {
      await reader.read(view, strip.firstRow, Math.min(rowsAtOnce, task.rows - row), floats);
    }
    for (const writer of writers) writer.add(strip, floats + (row % rowsAtOnce) * columns * 4, raw, spare);
  }
  for (const writer of writers) writer.flush();
  return writers.map(({ result }) => result);
}
