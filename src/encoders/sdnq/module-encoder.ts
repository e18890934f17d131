import type { Kernels } from '../../codecs/kernels.ts';
import { pack, packedBytes, unpack } from '../../codecs/packing.ts';
import { encodeFloats } from '../../codecs/round-floats.ts';
import { isUnsignedInteger, SECOND_LEVEL_KEYS } from '../../codecs/sdnq/arrays.ts';
import { type Dtype, dtypeOf } from '../../codecs/sdnq/dtypes.ts';
import { type Layout, levelCount } from '../../codecs/sdnq/layout.ts';
import { byteLength, type FloatType } from '../../codecs/types.ts';
import { LowRank } from '../../methods/low-rank.ts';
import { PANEL } from '../../methods/panels.ts';
import { Sample } from '../../methods/sample.ts';
import type { Encoder, EncoderSetup, PartWriter, Shape, Solve, Strip } from '../encoder.ts';
import type { SdnqEncoding } from './encoding.ts';
import { type Groups, Quantizer } from './quantizer.ts';

/** The scales or the zero points of a module, and the quantizer that they pass through if they are quantized too. */
interface Table {
  key: keyof typeof SECOND_LEVEL_KEYS;
  address: number;
  width: number;
  second: Quantizer | undefined;
}

/** The size of a group, if feedback can fit each one's scale just before it rounds it. */
function refittedSize({ channels, groups, scaleDtype, zeroDtype }: Layout): number | undefined {
  const size = channels / groups;
  return size % 8 === 0 && PANEL % size === 0 && !scaleDtype && !zeroDtype ? size : undefined;
}

/** Rotates, takes off the low-rank part, fits scales, rounds them, and only then chooses the codes. */
export class ModuleEncoder implements Encoder {
  readonly #encoding: SdnqEncoding;
  readonly #kernels: Kernels;
  readonly #shape: Shape;
  readonly #writers: Map<string, PartWriter>;
  readonly #weights: Quantizer;
  readonly #tables: Table[];
  readonly #lowRank: LowRank | undefined;
  readonly #work: number;
  readonly #codes: number;

  constructor(encoding: SdnqEncoding, { reader: { kernels }, shape, stripRows, parts }: EncoderSetup) {
    const { layout, arrays, search, codebookSteps, exactIn: storage } = encoding;
    this.#encoding = encoding;
    this.#kernels = kernels;
    this.#shape = shape;
    this.#writers = new Map(arrays.map(({ key }, index) => [key, parts[index] as PartWriter]));
    const settings = { levels: layout.levels, codebookSteps, storage, search, mayNegateScale: !layout.scaleDtype };
    this.#weights = new Quantizer(kernels, dtypeOf(layout.dtype), settings, this.#groupsIn(stripRows));
    const second = (name: string | undefined) => {
      const dtype = name === undefined ? undefined : dtypeOf(name);
      const levels = dtype && layout.codebookScales && isUnsignedInteger(dtype) ? levelCount(dtype) : 0;
      return dtype && new Quantizer(kernels, dtype, { ...settings, levels, search: false }, 1);
    };
    const tables: Table[] = [
      { key: 'scale', address: this.#weights.scales, width: this.#weights.width, second: second(layout.scaleDtype) },
      { key: 'zero_point', address: this.#weights.offsets, width: 1, second: second(layout.zeroDtype) },
    ];
    this.#tables = tables.filter(({ key }) => this.#writers.has(key));
    this.#lowRank =
      layout.svdRank > 0 ? new LowRank(kernels, layout.svdRank, shape.columns, stripRows, layout.modelType) : undefined;
    this.#work = kernels.allocate(stripRows * shape.columns * 4);
    this.#codes = kernels.allocate(stripRows * shape.columns * 4);
  }

  #groupsIn(rows: number): number {
    const { groups, positions } = this.#encoding.layout;
    return groups === 0 ? 1 : rows * groups * positions;
  }

  #asGroups(values: number, rows: number): Groups {
    const count = this.#groupsIn(rows);
    return { values, count, size: (rows * this.#shape.columns) / count };
  }

  /** A kernel's positions lie innermost in the file, and outermost while groups are worked on. */
  #reorder(address: number, rows: number, perRow: number, toFile: boolean): void {
    const { positions, groups } = this.#encoding.layout;
    if (positions === 1 || groups === 0) return;
    using _ = this.#kernels.scope();
    const before = this.#kernels.allocate(rows * perRow * 4);
    this.#kernels.copy(address, rows * perRow * 4, before);
    const height = toFile ? positions : perRow / positions;
    for (let at = 0; at < rows * perRow * 4; at += perRow * 4) {
      this.#kernels.exports.transposeItems(before + at, height, perRow / height, 4, address + at);
    }
  }

  #rotated({ floats, rows }: Strip): number {
    const { hadamardSize, positions } = this.#encoding.layout;
    if (hadamardSize === 0 && positions === 1 && !this.#lowRank) return floats;
    this.#kernels.copy(floats, rows * this.#shape.columns * 4, this.#work);
    if (hadamardSize > 0) this.#kernels.exports.rotateRuns(this.#work, rows * this.#shape.columns, hadamardSize, 0);
    return this.#work;
  }

  /** What is left for the codes to hold. */
  #remainder(strip: Strip): Groups {
    const values = this.#rotated(strip);
    this.#lowRank?.remove(values, strip.rows);
    this.#reorder(values, strip.rows, this.#shape.columns, false);
    return this.#asGroups(values, strip.rows);
  }

  #writeFloats(key: string, type: FloatType, source: number, count: number): void {
    const writer = this.#writers.get(key);
    if (writer) encodeFloats(this.#kernels, type, source, count, writer.next(byteLength(type, count)));
  }

  /** Packs codes into a part, and replaces them with what the packed bytes hold. */
  #writeCodes(key: string, { packing }: Dtype, codes: number, count: number): void {
    const out = (this.#writers.get(key) as PartWriter).next(packedBytes(packing, count));
    pack(this.#kernels, packing, codes, count, out);
    unpack(this.#kernels, packing, out, count, codes);
  }

  /** Writes the scales and zero points of some rows, and leaves them as the loader will restore them. */
  #writeTables(rows: number): void {
    for (const { key, address, width, second } of this.#tables) {
      const size = this.#groupsIn(rows) * width;
      const all = { values: address, count: 1, size };
      this.#reorder(address, rows, size / rows, true);
      if (second) {
        using _ = this.#kernels.scope();
        const codes = this.#kernels.allocate(size * 4);
        second.round(all, codes);
        this.#writeCodes(key, second.dtype, codes, size);
        this.#kernels.copy(codes, size * 4, address);
        second.restore(all);
      } else this.#writeFloats(key, this.#encoding.layout.scaleType, address, size);
      this.#reorder(address, rows, size / rows, false);
    }
  }

  async #prepareLowRank(lowRank: LowRank, strips: () => AsyncIterable<Strip>): Promise<void> {
    const { layout, svdSteps } = this.#encoding;
    const rotate = (strip: Strip) => ({ floats: this.#rotated(strip), rows: strip.rows });
    await lowRank.fit(async function* () {
      for await (const strip of strips()) yield rotate(strip);
    }, svdSteps);
    this.#writeFloats(
      'svd_down',
      layout.modelType,
      layout.transposesSvd ? lowRank.across : lowRank.down,
      layout.svdRank * this.#shape.columns,
    );
  }

  async prepare(strips: () => AsyncIterable<Strip>): Promise<void> {
    const { rows, columns } = this.#shape;
    const isOneGroup = this.#encoding.layout.groups === 0;
    if (this.#lowRank) await this.#prepareLowRank(this.#lowRank, strips);
    if (isOneGroup) {
      const sample = new Sample(rows * columns);
      for await (const strip of strips())
        sample.add(this.#kernels.floats(this.#remainder(strip).values, strip.rows * columns));
      this.#weights.fitAll(sample.values());
    }
    const quantized = this.#tables.flatMap(({ second, ...table }) =>
      second ? [{ ...table, second, sample: new Sample(this.#groupsIn(rows) * table.width) }] : [],
    );
    const collect = (groups: number) => {
      for (const { sample, address, width } of quantized) sample.add(this.#kernels.floats(address, groups * width));
    };
    if (isOneGroup) collect(1);
    else if (quantized.length > 0) {
      for await (const strip of strips()) {
        this.#weights.fit(this.#remainder(strip));
        collect(this.#groupsIn(strip.rows));
      }
    }
    for (const { key, second, sample } of quantized) {
      second.fitAll(sample.values());
      this.#writeFloats(SECOND_LEVEL_KEYS[key][0], 'F32', second.scales, second.width);
      this.#writeFloats(SECOND_LEVEL_KEYS[key][1], 'F32', second.offsets, 1);
    }
    if (isOneGroup) this.#writeTables(1);
  }

  #fit(remainder: Groups, rows: number): void {
    if (this.#encoding.layout.groups === 0) return;
    this.#weights.fit(remainder);
    this.#writeTables(rows);
  }

  encode(strip: Strip): number {
    const remainder = this.#remainder(strip);
    this.#fit(remainder, strip.rows);
    return this.#write(remainder, strip.rows);
  }

  async encodeSteered(strip: Strip, solve: Solve): Promise<number> {
    const [{ layout }, { rows }] = [this.#encoding, strip];
    const remainder = this.#remainder(strip);
    this.#kernels.copy(remainder.values, rows * this.#shape.columns * 4, this.#work);
    const size = refittedSize(layout);
    if (!size) this.#fit(remainder, rows);
    await solve(this.#work, {
      blockSize: size ?? PANEL,
      round: ({ values, first }) => {
        if (size) this.#weights.fitColumn({ values, count: rows, size }, first / size, layout.groups);
        this.#weights.steer(rows, first, layout.groups, remainder.size);
      },
    });
    if (size) this.#writeTables(rows);
    return this.#write({ ...remainder, values: this.#work }, rows);
  }

  /** Rounds against the scales that are in place, writes the codes, and returns what they decode to. */
  #write(remainder: Groups, rows: number): number {
    const [{ layout }, { columns }, codes] = [this.#encoding, this.#shape, this.#codes];
    this.#weights.round(remainder, codes);
    this.#reorder(codes, rows, columns, true);
    this.#writeCodes('weight', this.#weights.dtype, codes, rows * columns);
    if (this.#lowRank) this.#writeFloats('svd_up', layout.modelType, this.#lowRank.up, rows * layout.svdRank);

    this.#reorder(codes, rows, columns, false);
    this.#weights.restore(this.#asGroups(codes, rows));
    this.#reorder(codes, rows, columns, true);
    this.#lowRank?.restore(codes, rows);
    if (layout.hadamardSize > 0) this.#kernels.exports.rotateRuns(codes, rows * columns, layout.hadamardSize, 0);
    return codes;
  }
}
