import { mulAdd, splat } from './simd';

/** Four rows by eight columns of a product, held in registers. Strides are in bytes. */
function addPatch(out: usize, a: usize, b: usize, depth: u32, aRow: usize, aStep: usize, width: usize): void {
  let left0 = v128.load(out);
  let right0 = v128.load(out, 16);
  let left1 = v128.load(out + width);
  let right1 = v128.load(out + width, 16);
  let left2 = v128.load(out + 2 * width);
  let right2 = v128.load(out + 2 * width, 16);
  let left3 = v128.load(out + 3 * width);
  let right3 = v128.load(out + 3 * width, 16);
  for (let step: u32 = 0; step < depth; step++, a += aStep, b += width) {
    const left = v128.load(b);
    const right = v128.load(b, 16);
    let factor = v128.load32_splat(a);
    left0 = mulAdd(factor, left, left0);
    right0 = mulAdd(factor, right, right0);
    factor = v128.load32_splat(a + aRow);
    left1 = mulAdd(factor, left, left1);
    right1 = mulAdd(factor, right, right1);
    factor = v128.load32_splat(a + 2 * aRow);
    left2 = mulAdd(factor, left, left2);
    right2 = mulAdd(factor, right, right2);
    factor = v128.load32_splat(a + 3 * aRow);
    left3 = mulAdd(factor, left, left3);
    right3 = mulAdd(factor, right, right3);
  }
  v128.store(out, left0);
  v128.store(out, right0, 16);
  v128.store(out + width, left1);
  v128.store(out + width, right1, 16);
  v128.store(out + 2 * width, left2);
  v128.store(out + 2 * width, right2, 16);
  v128.store(out + 3 * width, left3);
  v128.store(out + 3 * width, right3, 16);
}

/** out[rows, columns] += A[rows, depth] * B[depth, columns]. A may be stored transposed. */
export function addProduct(
  out: usize,
  a: usize,
  b: usize,
  rows: u32,
  depth: u32,
  columns: u32,
  aTransposed: bool,
): void {
  const aRow: usize = aTransposed ? 4 : depth * 4;
  const aStep: usize = aTransposed ? rows * 4 : 4;
  const width: usize = columns * 4;
  const fullRows = rows & ~3;
  const fullColumns = columns & ~7;
  for (let column: u32 = 0; column < fullColumns; column += 8) {
    for (let row: u32 = 0; row < fullRows; row += 4) {
      addPatch(out + row * width + column * 4, a + row * aRow, b + column * 4, depth, aRow, aStep, width);
    }
  }
  for (let row: u32 = 0; row < rows; row++) {
    for (let column: u32 = row < fullRows ? fullColumns : 0; column < columns; column++) {
      let total = load<f32>(out + row * width + column * 4);
      for (let step: u32 = 0; step < depth; step++) {
        total += load<f32>(a + row * aRow + step * aStep) * load<f32>(b + step * width + column * 4);
      }
      store<f32>(out + row * width + column * 4, total);
    }
  }
}

/** One stage of the 4 x 4 matrix of ones with -1 on its anti-diagonal, on vectors `gap` bytes apart. */
function mixFours(at: usize, gap: usize): void {
  const a = v128.load(at);
  const b = v128.load(at + gap);
  const c = v128.load(at + 2 * gap);
  const d = v128.load(at + 3 * gap);
  const first = f32x4.add(a, b);
  const second = f32x4.add(c, d);
  v128.store(at, f32x4.add(first, f32x4.sub(c, d)));
  v128.store(at + gap, f32x4.sub(first, f32x4.sub(c, d)));
  v128.store(at + 2 * gap, f32x4.add(second, f32x4.sub(a, b)));
  v128.store(at + 3 * gap, f32x4.sub(second, f32x4.sub(a, b)));
}

function mixPairs(at: usize, gap: usize): void {
  const a = v128.load(at);
  const b = v128.load(at + gap);
  v128.store(at, f32x4.add(a, b));
  v128.store(at + gap, f32x4.sub(a, b));
}

/** Multiplies a matrix from the left, in place, by Sylvester's Hadamard matrix. 4 divides its columns. */
export function mixRows(values: usize, rows: usize, columns: usize): void {
  const end = values + rows * columns * 4;
  for (let gap = columns * 4; gap < rows * columns * 4; gap *= 2)
    for (let start = values; start < end; start += gap * 2)
      for (let at = start; at < start + gap; at += 16) mixPairs(at, gap);
}

/** Multiplies each column by its own factor. 4 divides their number. */
export function scaleColumns(values: usize, rows: usize, columns: usize, factors: usize): void {
  for (let row: usize = 0; row < rows; row++)
    for (let at: usize = 0; at < columns * 4; at += 16, values += 16)
      v128.store(values, f32x4.mul(v128.load(values), v128.load(factors + at)));
}

/** out = first + factor * second, for a count that 4 divides. */
export function addScaled(out: usize, first: usize, second: usize, factor: f32, count: usize): void {
  for (let at: usize = 0; at < count * 4; at += 16)
    v128.store(out + at, mulAdd(v128.load(second + at), splat(factor), v128.load(first + at)));
}

/**
 * Multiplies each run of `size` values, in place, by a Hadamard matrix that is its own inverse: Sylvester's, or unless
 * that is asked for and if `size` is a power of 4, a Kronecker power of the matrix of `mixFours`.
 */
export function rotateRuns(values: usize, count: u32, size: u32, isSylvester: bool): void {
  const byFours = !isSylvester && ctz(size) % 2 === 0;
  const end = values + count * 4;
  const norm = splat(<f32>1 / sqrt(<f32>size));
  for (let at = values; at < end; at += 16) {
    const x = f32x4.mul(v128.load(at), norm);
    const pairs = mulAdd(x, f32x4(1, -1, 1, -1), f32x4.shuffle(x, x, 1, 0, 3, 2));
    if (byFours) {
      const sums = f32x4.shuffle(pairs, pairs, 0, 0, 2, 2);
      v128.store(at, mulAdd(f32x4.shuffle(pairs, pairs, 3, 3, 1, 1), f32x4(1, -1, 1, -1), sums));
    } else v128.store(at, mulAdd(pairs, f32x4(1, 1, -1, -1), f32x4.shuffle(pairs, pairs, 2, 3, 0, 1)));
  }
  const radix: usize = byFours ? 4 : 2;
  for (let gap: usize = 16; gap < size * 4; gap *= radix) {
    for (let start = values; start < end; start += gap * radix) {
      for (let at = start; at < start + gap; at += 16) {
        if (byFours) mixFours(at, gap);
        else mixPairs(at, gap);
      }
    }
  }
}
