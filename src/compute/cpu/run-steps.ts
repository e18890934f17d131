// One thread's part in a list of steps. Threads take pieces of a step as they come free, and wait for its last.
import { readsWhole, sizeOf } from '../../checkpoint/view.ts';
import type { ViewReader } from '../../checkpoint/view-reader.ts';
import { roundUp } from '../../runtime/sizes.ts';
import { columnsIn, type Matrix, rowsIn } from '../matrix.ts';
import { type Load, type Product, type RowPrimitive, type RowStep, SINGLE, type Step } from '../primitives.ts';

type MatrixKernels = Record<RowPrimitive | 'multiply', (...numbers: number[]) => number>;

export interface StepsTask {
  kind: 'steps';
  steps: readonly Step[];
  module: WebAssembly.Module;
  memory: WebAssembly.Memory;
  /** The addresses of the stack's first float, and of this thread's own space. */
  base: number;
  scratch: number;
  threads: number;
  /** A flag that stops the work, then the pieces taken and the pieces finished of each step. */
  counters: Int32Array;
}

/** The largest block of a product that one thread takes. The panels of its columns fit the second cache. */
const [BLOCK_ROWS, BLOCK_COLUMNS] = [512, 256];
const PIECE_FLOATS = 1 << 15;
const SPINS = 20_000;
const WAIT_MS = 20;

interface Pieces {
  count: number;
  run(piece: number): void | Promise<void>;
}

type Address = (matrix: Matrix) => number;

function productPieces(
  step: Product,
  kernels: MatrixKernels,
  address: Address,
  { threads, scratch }: StepsTask,
): Pieces {
  const { out, a, b, adds = false, batch = SINGLE } = step;
  let [down, across] = [Math.ceil(out.rows / BLOCK_ROWS), Math.ceil(out.columns / BLOCK_COLUMNS)];
  // Threads idle through the last round of pieces unless those are many or come out even.
  const isUneven = (count: number) => count % threads !== 0 && count < 8 * threads;
  while (isUneven(down * across * batch.count) && Math.max(out.rows / down, out.columns / across) > 96)
    if (out.rows / down > out.columns / across) down++;
    else across++;
  const [height, width] = [roundUp(out.rows / down, 16), roundUp(out.columns / across, 16)];
  return {
    count: down * across * batch.count,
    run(piece) {
      const member = Math.floor(piece / (down * across));
      const [top, left] = [(piece % down) * height, (Math.floor(piece / down) % across) * width];
      const [rows, columns] = [Math.min(height, out.rows - top), Math.min(width, out.columns - left)];
      if (rows <= 0 || columns <= 0) return;
      const factor = (of: Matrix, first: number, skip: number) => [
        address(rowsIn(of, first, 1)) + 4 * skip,
        4 * of.rowStep,
        4 * of.columnStep,
      ];
      kernels.multiply(
        address(columnsIn(rowsIn(out, top, rows), left, columns)) + 4 * member * batch.out,
        4 * out.rowStep,
        ...factor(a, top, member * batch.a),
        ...factor(b, left, Math.floor(member / batch.share) * batch.b),
        ...[rows, columns, a.columns, Number(adds), scratch],
      );
    },
  };
}

function rowPieces({ name, matrices, numbers }: RowStep, kernels: MatrixKernels, address: Address): Pieces {
  const { rows, columns } = matrices[0] as Matrix;
  const height = Math.ceil(PIECE_FLOATS / columns);
  const [kernel, starts] = [kernels[name], matrices.map(address)];
  const call = [0, columns, ...starts, ...numbers];
  return {
    count: Math.ceil(rows / height),
    run(piece) {
      for (let row = piece * height; row < Math.min(rows, (piece + 1) * height); row++) {
        call[0] = row;
        for (let at = 0; at < matrices.length; at++) {
          const { rows: period, rowStep } = matrices[at] as Matrix;
          call[2 + at] = (starts[at] as number) + 4 * (row % period) * rowStep;
        }
        kernel(...call);
      }
    },
  };
}

/** What one thread decodes at a time. Any band of a transposed matrix reads all of it, so those go in wide bands. */
const LOADED_FLOATS = 1 << 20;

function loadPieces({ out, view }: Load, reader: ViewReader, address: Address, { memory }: StepsTask): Pieces {
  const floats = readsWhole(view) ? LOADED_FLOATS : 4 * PIECE_FLOATS;
  const length = Math.ceil(floats / view.columns) * view.columns;
  return {
    count: Math.ceil(sizeOf(view) / length),
    async run(piece) {
      using _ = reader.kernels.scope();
      const count = Math.min(length, sizeOf(view) - piece * length);
      const at = address(out) + 4 * piece * length;
      if (view.kind === 'stored' && view.type === 'F32')
        return await reader.readBytes(
          view.location,
          view.offset + 4 * piece * length,
          new Uint8Array(memory.buffer, at, 4 * count),
        );
      const decoded = await reader.load(view, piece * length, count);
      new Float32Array(memory.buffer, at, count).set(reader.kernels.floats(decoded, count));
    },
  };
}

export async function runSteps(reader: ViewReader, task: StepsTask): Promise<void> {
  const { steps, counters, base } = task;
  const kernels = new WebAssembly.Instance(task.module, { env: { memory: task.memory } }).exports as MatrixKernels;
  const address: Address = ({ block, offset }) => base + 4 * (block + offset);
  const isStopped = () => Atomics.load(counters, 0) !== 0;
  for (const [index, step] of steps.entries()) {
    const [taken, finished] = [1 + 2 * index, 2 + 2 * index];
    const { count, run } =
      step.kind === 'multiply'
        ? productPieces(step, kernels, address, task)
        : step.kind === 'rows'
          ? rowPieces(step, kernels, address)
          : loadPieces(step, reader, address, task);
    for (let piece = Atomics.add(counters, taken, 1); piece < count; piece = Atomics.add(counters, taken, 1)) {
      if (isStopped()) return;
      await run(piece);
      if (Atomics.add(counters, finished, 1) === count - 1) Atomics.notify(counters, finished);
    }
    for (let spins = 0, done = 0; done < count; spins++) {
      if (isStopped()) return;
      done = Atomics.load(counters, finished);
      if (spins > SPINS && done < count) Atomics.wait(counters, finished, done, WAIT_MS);
    }
  }
}
