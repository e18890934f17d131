// One of QuIP#'s modules. Its rows come rotated and scaled from the stage, which also chooses the small arrays.

import type { StoredView, View } from '../checkpoint/view.ts';
import type { Kernels } from '../codecs/kernels.ts';
import { CODEBOOKS, type QuipBits, TILE_ROWS } from '../codecs/quip/codebooks.ts';
import { rotateRows } from '../codecs/quip/hadamard.ts';
import { byteLength } from '../codecs/types.ts';
import { threadDevice } from '../compute/cpu/thread-device.ts';
import { feedbackFloats } from '../methods/feedback.ts';
import { energyUnder } from '../methods/hessian.ts';
import { PANEL, type Panels } from '../methods/panels.ts';
import { tuneCodes } from '../methods/tuning.ts';
import { product } from '../runtime/sizes.ts';
import type { Encoder, EncoderSetup, EncodingKind, PartWriter, Shape, Strip } from './encoder.ts';

export interface QuipEncoding {
  kind: 'quip';
  bits: QuipBits;
  /** The rows of each matrix that it stacks. */
  fused: number[];
  rescales: boolean;
  sweeps: number;
  /** A plan has none. */
  prepared?: QuipPreparation | undefined;
}

export interface QuipPreparation {
  /** The rows are divided by it before they are rounded. */
  scale: number;
  /** The F16 arrays, by key. A sample needs neither these nor a judge. */
  arrays?: Record<string, Float32Array>;
  /** The Hessian in the first basis, quip-sharp's damping of it, and what takes a row there once it is rotated back. */
  judge?: { hessian: Panels; floor: number; restoring: Float32Array };
  /** The damped Hessian in the rotated basis, and the pull as in the guide. */
  tuning: { hessian: StoredView; pull: View | undefined; drift: number };
}

/** In the order of the parts. */
export function quipArrays({ bits, fused, rescales }: QuipEncoding, { rows, columns }: Shape) {
  const halves = (key: string, ...shape: number[]) => ({ key, type: 'F16' as const, shape });
  return [
    { key: 'Qidxs', type: 'I64' as const, shape: [rows, (columns * bits) / 64] },
    { key: 'codebook_id', type: 'I64' as const, shape: [] },
    ...[halves('SU', columns), halves('SV', rows), halves('Wscale')],
    ...(fused.length > 1 ? [halves('fuse_scales', fused.length)] : []),
    ...(rescales ? [halves('scaleWH', columns)] : []),
  ];
}

function put(kernels: Kernels, writer: PartWriter, { buffer, byteLength: bytes }: ArrayBufferView): void {
  kernels.bytes(writer.next(bytes), bytes).set(new Uint8Array(buffer));
}

function quipEncoder(encoding: QuipEncoding, { reader, shape, firstRow, stripRows, parts }: EncoderSetup): Encoder {
  const [{ kernels }, { columns }, { bits }] = [reader, shape, encoding];
  const { exports } = kernels;
  const { scale, arrays = {}, judge, tuning } = encoding.prepared as QuipPreparation;
  const device = threadDevice(reader, feedbackFloats(stripRows, columns));
  const [codes, work] = [kernels.allocate((stripRows * columns) / 2), kernels.allocate(stripRows * columns * 4)];
  const measures = { frobError: 0, frobEnergy: 0, proxyError: 0, proxyEnergy: 0 };

  /** The sum of squares of some rotated rows in their first basis, and their energy under the Hessian. */
  async function sizesOf(values: number, rows: number, { hessian, floor, restoring }: NonNullable<typeof judge>) {
    using _ = device.scope();
    rotateRows(kernels, values, rows, columns, false);
    exports.scaleColumns(values, rows, columns, kernels.store(restoring));
    const matrix = device.allocate(rows, columns);
    await device.write(matrix, kernels.floats(values, rows * columns));
    const squares = exports.dotOf(values, values, rows * columns);
    return [squares, (await energyUnder(device, hessian, matrix)) + floor * squares] as const;
  }

  async function finish({ floats, rows }: Strip): Promise<number> {
    using _ = kernels.scope();
    const [count, rowBytes] = [rows * columns, (columns * bits) / 8];
    const out = (parts[0] as PartWriter).next(rows * rowBytes);
    exports.packQuip(codes, rows, columns, out);
    kernels.floats(work, count).fill(0);
    for (let row = 0; row < rows; row++) exports.addQuipRow(out, row, columns, scale, work + row * columns * 4);
    if (!judge) return work;
    const copy = kernels.allocate(count * 4);
    for (const [part, share] of [
      ['Error', -1],
      ['Energy', 0],
    ] as const) {
      exports.addScaled(copy, floats, work, share, count);
      const [frob, proxy] = await sizesOf(copy, rows, judge);
      measures[`frob${part}`] += frob;
      measures[`proxy${part}`] += proxy;
    }
    return work;
  }

  return {
    measures,
    async prepare() {
      if (firstRow > 0) return;
      put(kernels, parts[1] as PartWriter, BigInt64Array.of(BigInt(CODEBOOKS[bits].id)));
      for (const [at, { key }] of quipArrays(encoding, shape).entries())
        if (arrays[key]) put(kernels, parts[at] as PartWriter, Float16Array.from(arrays[key]));
    },
    encode(strip) {
      exports.useQuip(bits, CODEBOOKS[bits].residualScale);
      exports.roundQuip(strip.floats, strip.rows * columns, scale, codes);
      return finish(strip);
    },
    async encodeSteered(strip, solve) {
      using _ = kernels.scope();
      const { floats, rows } = strip;
      const count = rows * columns;
      exports.useQuip(bits, CODEBOOKS[bits].residualScale);
      kernels.copy(floats, count * 4, work);
      await solve(work, {
        blockSize: PANEL,
        round: ({ first }) => exports.steerQuip(rows, scale, codes + first / 2, columns / 8),
      });
      if (encoding.sweeps > 0) {
        exports.addScaled(work, floats, work, -1, count);
        const pull = tuning.pull
          ? await reader.load(tuning.pull, strip.firstRow * columns, count)
          : kernels.zeros(count);
        exports.addScaled(pull, pull, pull, tuning.drift - 1, count);
        await tuneCodes(
          device,
          reader,
          { hessian: tuning.hessian, rows, errors: work, pull, codes, scale },
          encoding.sweeps,
        );
      }
      return await finish(strip);
    },
  };
}

export const quip: EncodingKind<QuipEncoding> = {
  label: ({ bits }) => CODEBOOKS[bits].name,
  parts: (encoding, shape) =>
    quipArrays(encoding, shape).map(({ key, type, shape: sizes }) => ({
      bytes: byteLength(type, product(sizes)),
      isShared: key !== 'Qidxs',
    })),
  rowMultiple: () => TILE_ROWS,
  takesWhole: () => false,
  steering: () => ({ rotation: 0 }),
  extraMemory: () => 0,
  tolerance: ({ bits }) => ({ relative: bits === 2 ? 0.8 : 0.5, smallestStep: 1e-9, overflows: "QuIP#'s F16 scales" }),
  create: quipEncoder,
};
