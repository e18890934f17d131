import type { View } from '../checkpoint/view.ts';
import { roundUp } from '../runtime/sizes.ts';
import type { Matrix } from './matrix.ts';
import type { ProductOptions, RowPrimitive, RowPrimitives, Step } from './primitives.ts';

/** Allocations start at multiples of this many floats. */
const ALIGNMENT = 64;

export interface Backend extends AsyncDisposable {
  name: string;
  /** The floats that it holds. */
  capacity: number;
  /** Whether products that may round their factors do. */
  rounds: boolean;
  run(steps: readonly (Step | Allocation)[]): Promise<void>;
  /** Both take matrices that have no gaps. What `read` gives is valid until the next call. */
  read(matrix: Matrix): Promise<Float32Array>;
  write(matrix: Matrix, values: Float32Array): Promise<void>;
}

export interface Allocation {
  kind: 'allocate';
  block: number;
  floats: number;
}

/** Dense algebra on a back end. Memory is handed out like a stack, and steps wait in a queue until one is needed. */
export class Device implements AsyncDisposable {
  readonly backend: Backend;
  #queue: (Step | Allocation)[] = [];
  #top = 0;

  constructor(backend: Backend) {
    this.backend = backend;
  }

  /** It holds anything until it is written. */
  allocate(rows: number, columns: number): Matrix {
    const [block, floats] = [this.#top, roundUp(rows * columns + 1, ALIGNMENT)];
    this.#top += floats;
    if (this.#top > this.backend.capacity) throw new RangeError('The plan left the device too little memory');
    this.#queue.push({ kind: 'allocate', block, floats });
    return { block, offset: 0, rows, columns, rowStep: columns, columnStep: 1 };
  }

  /** Frees, on disposal, all that is allocated from now on. */
  scope(): Disposable {
    const top = this.#top;
    return {
      [Symbol.dispose]: () => {
        this.#top = top;
      },
    };
  }

  /** A new matrix that holds a view's values. */
  load(view: View): Matrix {
    const out = this.allocate(view.rows, view.columns);
    this.#queue.push({ kind: 'load', out, view });
    return out;
  }

  constant(values: Float32Array, columns = values.length): Matrix {
    return this.load({ kind: 'values', rows: values.length / columns, columns, values });
  }

  multiply(out: Matrix, a: Matrix, b: Matrix, options: ProductOptions = {}): void {
    this.#queue.push({ kind: 'multiply', out, a, b, ...options });
  }

  apply<Name extends RowPrimitive>(
    name: Name,
    matrices: RowPrimitives[Name][0],
    ...numbers: RowPrimitives[Name][1]
  ): void {
    this.#queue.push({ kind: 'rows', name, matrices, numbers });
  }

  async finish(): Promise<void> {
    if (this.#queue.length > 0) await this.backend.run(this.#queue.splice(0));
  }

  /** The values are valid until the device is next used. */
  async read(matrix: Matrix): Promise<Float32Array> {
    await this.finish();
    return this.backend.read(matrix);
  }

  async write(matrix: Matrix, values: Float32Array): Promise<void> {
    await this.finish();
    await this.backend.write(matrix, values);
  }

  [Symbol.asyncDispose](): PromiseLike<void> {
    return this.backend[Symbol.asyncDispose]();
  }
}
