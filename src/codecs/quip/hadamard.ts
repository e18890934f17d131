// QuIP#'s rotation of a width n = K p: a K x K Hadamard matrix, Kronecker-multiplied by Sylvester's of size p.
import type { Kernels } from '../kernels.ts';

/** The first rows of Williamson's four circulants, as far as their middles: each is symmetric. */
const WILLIAMSON: Record<number, string[]> = {
  52: ['+-+--++', '+---+++', '++-+--+', '+----+-'],
  116: ['++--+--+-+++-++', '++++-++-+---+++', '+-+---++--+-+++', '+++---++--+-+--'],
  124: ['+--+++-+--+----+', '+--+++-+--+----+', '+-----+++-+-+--+', '++++++---+-+-++-'],
  156: ['+++--+-+-----+--++--', '++++---+--++----+-+-', '+++--++-+---+-+--+--', '+---++-+-+-----+++-+'],
  172: ['+---++--++++-+-+++-++-', '++-++++++----+-+--++-+', '+++-+-++--+-+-++++-+--', '++---++++-+--+--++----'],
};
/** Which circulant each block is, and its sign. */
const WILLIAMSON_BLOCKS = [1, 2, 3, 4, -2, 1, -4, 3, -3, 4, 1, -2, -4, -3, 2, 1];

/** In the order in which they are tried. */
export const FACTORS = [172, 156, 140, 124, 116, 108, 60, 52, 36, 28, 20, 12];

/** K, or undefined for a width that QuIP# cannot rotate. */
export function factorOf(width: number): number | undefined {
  const factor = FACTORS.find((size) => width % size === 0) ?? 1;
  return Number.isInteger(Math.log2(width / factor)) ? factor : undefined;
}

function quadraticCharacter(prime: number): (value: number) => number {
  const squares = new Set(Array.from({ length: prime }, (_, value) => value ** 2 % prime));
  return (value) => (value % prime === 0 ? 0 : squares.has((value + prime) % prime) ? 1 : -1);
}

function entriesOf(size: number): (row: number, column: number) => number {
  const circulants = WILLIAMSON[size];
  if (circulants) {
    const side = size / 4;
    return (row, column) => {
      const block = WILLIAMSON_BLOCKS[4 * Math.floor(row / side) + Math.floor(column / side)] as number;
      const gap = Math.abs((row % side) - (column % side));
      return Math.sign(block) * (circulants[Math.abs(block) - 1]?.[Math.min(gap, side - gap)] === '+' ? 1 : -1);
    };
  }
  if (size === 28 || size === 36) {
    const [half, character] = [size / 2, quadraticCharacter(size / 2 - 1)];
    return (row, column) => {
      const [i, j] = [row % half, column % half];
      if (i === j) return row < half && column < half ? 1 : -1;
      return (i === 0 || j === 0 ? 1 : character(i - j)) * (row >= half && column >= half ? -1 : 1);
    };
  }
  const character = quadraticCharacter(size - 1);
  return (row, column) => (row === column || column === 0 ? 1 : row === 0 ? -1 : character(row - column));
}

const made = new Map<number, Float32Array>();

/** Orthonormal, by rows. */
export function hadamardMatrix(size: number): Float32Array {
  return made.getOrInsertComputed(size, () => {
    const entry = entriesOf(size);
    return Float32Array.from(
      { length: size ** 2 },
      (_, at) => entry(Math.floor(at / size), at % size) / Math.sqrt(size),
    );
  });
}

/** Multiplies each row, as a vector and in place, by U, or by its transpose if `inverts`. */
export function rotateRows(kernels: Kernels, values: number, rows: number, width: number, inverts: boolean): void {
  const factor = factorOf(width) as number;
  using _ = kernels.scope();
  const [matrix, mixed] = [kernels.store(hadamardMatrix(factor)), kernels.allocate(width * 4)];
  for (let row = values; row < values + rows * width * 4; row += width * 4) {
    kernels.exports.rotateRuns(row, width, width / factor, 1);
    if (factor === 1) continue;
    kernels.floats(mixed, width).fill(0);
    kernels.exports.addProduct(mixed, matrix, row, factor, factor, width / factor, Number(inverts));
    kernels.copy(mixed, width * 4, row);
  }
}
