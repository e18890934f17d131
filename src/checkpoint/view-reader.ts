import type { DecodeKernel, Kernels } from '../codecs/kernels.ts';
import { roundFloats } from '../codecs/round-floats.ts';
import { byteLength, TYPES } from '../codecs/types.ts';
import { roundUp } from '../runtime/sizes.ts';
import { type StoredView, sizeOf, type View, type ViewKind, type ViewOf } from './view.ts';
import { readCodes } from './views/codes.ts';
import { readQuip } from './views/quip.ts';
import { readCropped, readPicked, readStacked, readTransposed } from './views/rearranged.ts';
import { readGathered, readLookedUp, readScaled } from './views/scaled.ts';

/** Fills `into` with the bytes at an offset of an input. */
export type ReadBytes = (location: string, offset: number, into: Uint8Array) => void | Promise<void>;

/** Writes `count` values of a view, from value `start`, at address `out`. It may spill into a buffer's slack. */
export type Read<Kind extends ViewKind> = (
  reader: ViewReader,
  view: ViewOf<Kind>,
  start: number,
  count: number,
  out: number,
) => Promise<void> | void;

const readStored: Read<'stored'> = async (reader, view, start, count, out) => {
  const raw = reader.kernels.allocate(byteLength(view.type, count));
  await reader.readRaw(view, start, count, raw);
  reader.decode(view, raw, count, out);
};

const readLowRank: Read<'lowRank'> = async (reader, { of, up, down, factor, columns }, start, count, out) => {
  const [rows, rank] = [count / columns, up.columns];
  await reader.read(of, start, count, out);
  const left = await reader.load(up, (start / columns) * rank, rows * rank);
  const factors = reader.kernels.floats(left, rows * rank);
  factors.set(factors.map((value) => value * factor));
  reader.kernels.exports.addProduct(out, left, await reader.load(down, 0, sizeOf(down)), rows, rank, columns, 0);
};

const READERS: { [Kind in ViewKind]: Read<Kind> } = {
  stored: readStored,
  values: ({ kernels }, { values }, start, count, out) =>
    kernels.floats(out, count).set(values.subarray(start, start + count)),
  reshaped: (reader, { of }, start, count, out) => reader.read(of, start, count, out),
  cropped: readCropped,
  transposed: readTransposed,
  sliced: (reader, { of, firstRow }, start, count, out) => reader.read(of, firstRow * of.columns + start, count, out),
  picked: readPicked,
  stacked: readStacked,
  codes: readCodes,
  scaled: readScaled,
  gathered: readGathered,
  lookedUp: readLookedUp,
  lowRank: readLowRank,
  async rotated(reader, { of, size }, start, count, out) {
    await reader.read(of, start, count, out);
    reader.kernels.exports.rotateRuns(out, count, size, 0);
  },
  quip: readQuip,
  async byColumns(reader, { of, factors, divides, columns }, start, count, out) {
    await reader.read(of, start, count, out);
    const address = await reader.load(factors, 0, columns);
    const values = reader.kernels.floats(address, columns);
    if (divides) values.set(values.map((value) => 1 / value));
    reader.kernels.exports.scaleColumns(out, count / columns, columns, address);
  },
  async negatedExp(reader, { of }, start, count, out) {
    await reader.read(of, start, count, out);
    const values = reader.kernels.floats(out, count);
    values.set(values.map((value) => -Math.exp(value)));
  },
  async rounded(reader, { of, type }, start, count, out) {
    await reader.read(of, start, count, out);
    roundFloats(reader.kernels, type, out, count);
  },
};

/** The multiple that a view's reader needs `start` and `count` to be. */
function grainOf(view: View): number {
  if (view.kind === 'stored') return TYPES[view.type].blockSize;
  return ['values', 'reshaped', 'sliced', 'stacked', 'codes', 'scaled', 'rounded'].includes(view.kind)
    ? 1
    : view.columns;
}

/** Turns views into floats in the kernels' memory. */
export class ViewReader {
  readonly kernels: Kernels;
  readonly readBytes: ReadBytes;

  constructor(kernels: Kernels, readBytes: ReadBytes) {
    this.kernels = kernels;
    this.readBytes = readBytes;
  }

  async read(view: View, start: number, count: number, out: number): Promise<void> {
    using _ = this.kernels.scope();
    const grain = grainOf(view);
    const lead = start % grain;
    if (lead === 0 && count % grain === 0)
      return await (READERS[view.kind] as Read<ViewKind>)(this, view, start, count, out);
    const covering = await this.load(view, start - lead, roundUp(lead + count, grain));
    this.kernels.copy(covering + lead * 4, count * 4, out);
  }

  /** Reads into a new buffer, which lasts as long as the caller's scope. */
  async load(view: View, start: number, count: number): Promise<number> {
    const out = this.kernels.allocate(count * 4);
    await this.read(view, start, count, out);
    return out;
  }

  /** The stored bytes of `count` values. */
  readRaw(view: StoredView, start: number, count: number, out: number): void | Promise<void> {
    const into = this.kernels.bytes(out, byteLength(view.type, count));
    return this.readBytes(view.location, view.offset + byteLength(view.type, start), into);
  }

  decode(view: StoredView, raw: number, count: number, out: number): void {
    (this.kernels.exports[`decode${view.type}`] as DecodeKernel)(raw, count, out);
  }
}
