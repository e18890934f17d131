import { fitCodebook, nearestLevels } from '../../codecs/codebook.ts';
import { GroupCodec, type GroupSettings } from '../../codecs/groups.ts';
import type { Kernels } from '../../codecs/kernels.ts';
import { codesToValues } from '../../codecs/numbers.ts';
import { roundFloats } from '../../codecs/round-floats.ts';
import type { Dtype } from '../../codecs/sdnq/dtypes.ts';

/** Groups of `size` values in the kernels' memory. */
export interface Groups {
  values: number;
  count: number;
  size: number;
}

export interface QuantizerSettings extends Omit<GroupSettings, 'format'> {
  /** The length of a group's table of levels, or 0 for a scale and an offset. */
  levels: number;
  codebookSteps: number;
}

/** One interface for groups with a scale and groups with a codebook. It serves weights, and their scales in turn. */
export class Quantizer {
  readonly dtype: Dtype;
  /** Floats at `scales` for each group. */
  readonly width: number;
  readonly scales: number;
  readonly offsets: number;
  readonly #kernels: Kernels;
  readonly #settings: QuantizerSettings;
  readonly #codec: GroupCodec;

  constructor(kernels: Kernels, dtype: Dtype, settings: QuantizerSettings, mostGroups: number) {
    this.dtype = dtype;
    this.width = settings.levels || 1;
    this.scales = kernels.allocate(mostGroups * this.width * 4);
    this.offsets = kernels.allocate(mostGroups * 4);
    this.#kernels = kernels;
    this.#settings = settings;
    this.#codec = new GroupCodec(kernels, { ...settings, format: dtype.format });
  }

  /** A group's values, and the part of its table that codes can reach. */
  #group({ values, size }: Groups, index: number): [Float32Array, Float32Array] {
    const table = this.#kernels.floats(this.scales + index * this.width * 4, 2 ** this.dtype.format.bits);
    return [this.#kernels.floats(values + index * size * 4, size), table];
  }

  fit(groups: Groups): void {
    const { levels, codebookSteps, storage } = this.#settings;
    if (levels === 0) {
      this.#codec.fit(groups.values, groups.count, groups.size, this.scales, this.offsets);
      return;
    }
    this.#kernels.floats(this.scales, groups.count * levels).fill(0);
    for (let index = 0; index < groups.count; index++)
      fitCodebook(...this.#group(groups, index), Math.max(1, codebookSteps));
    roundFloats(this.#kernels, storage, this.scales, groups.count * levels);
  }

  /** Fits group number `index` of each row, where rows have `groupsInRow`. */
  fitColumn(groups: Groups, index: number, groupsInRow: number): void {
    using _ = this.#kernels.scope();
    const own = new Quantizer(this.#kernels, this.dtype, this.#settings, groups.count);
    own.fit(groups);
    for (let row = 0, at = index; row < groups.count; row++, at += groupsInRow) {
      this.#kernels.copy(own.scales + row * this.width * 4, this.width * 4, this.scales + at * this.width * 4);
      this.#kernels.copy(own.offsets + row * 4, 4, this.offsets + at * 4);
    }
  }

  /** Rounds, with feedback, the block that starts at column `first`. */
  steer(rows: number, first: number, groupsInRow: number, size: number): void {
    this.#kernels.exports.steerGroups(
      rows,
      first,
      groupsInRow,
      size,
      this.#codec.levels,
      this.scales,
      this.#settings.levels,
      this.offsets,
    );
  }

  fitAll(values: Float32Array): void {
    using _ = this.#kernels.scope();
    this.fit({ values: this.#kernels.store(values), count: 1, size: values.length });
  }

  round(groups: Groups, codes: number): void {
    const { values, count, size } = groups;
    if (this.#settings.levels === 0) this.#codec.round(values, count, size, this.scales, this.offsets, codes);
    else
      for (let index = 0; index < count; index++)
        nearestLevels(...this.#group(groups, index), this.#kernels.integers(codes + index * size * 4, size));
  }

  /** Turns groups of codes into what they stand for, in place. */
  restore(groups: Groups): void {
    const { values, count, size } = groups;
    codesToValues(this.#kernels, this.dtype.format, values, count * size);
    if (this.#settings.levels === 0) {
      this.#kernels.exports.scaleRuns(values, count * size, size, size, this.scales, 0, this.offsets);
      return;
    }
    for (let index = 0; index < count; index++) {
      const [codes, table] = this.#group(groups, index);
      for (let at = 0; at < size; at++) codes[at] = table[codes[at] as number] as number;
    }
  }
}
