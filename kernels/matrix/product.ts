// Every result is summed in the order of depth, so it does not depend on how a product is cut into blocks.
import { fused, transpose4, zeros } from '../simd';

/** A panel holds this many rows of a matrix, side by side for each step of depth. */
const PANEL: usize = 16;
const PANEL_STEP: usize = PANEL * 4;
/** Two panels of this depth fit the first cache. */
const DEPTH: usize = 256;

/** Four rows of a tile, in registers. V8 pairs the neighbouring vectors where the processor has 256 bits. */
function addRows(out: usize, stride: usize, a: usize, b: usize, depth: usize): void {
  const second = out + stride;
  const third = second + stride;
  const fourth = third + stride;
  let a0 = v128.load(out);
  let a1 = v128.load(out, 16);
  let a2 = v128.load(out, 32);
  let a3 = v128.load(out, 48);
  let b0 = v128.load(second);
  let b1 = v128.load(second, 16);
  let b2 = v128.load(second, 32);
  let b3 = v128.load(second, 48);
  let c0 = v128.load(third);
  let c1 = v128.load(third, 16);
  let c2 = v128.load(third, 32);
  let c3 = v128.load(third, 48);
  let d0 = v128.load(fourth);
  let d1 = v128.load(fourth, 16);
  let d2 = v128.load(fourth, 32);
  let d3 = v128.load(fourth, 48);
  const end = b + depth * PANEL_STEP;
  do {
    const x0 = v128.load(b);
    const x1 = v128.load(b, 16);
    const x2 = v128.load(b, 32);
    const x3 = v128.load(b, 48);
    let factor = v128.load32_splat(a);
    a0 = fused(factor, x0, a0);
    a1 = fused(factor, x1, a1);
    a2 = fused(factor, x2, a2);
    a3 = fused(factor, x3, a3);
    factor = v128.load32_splat(a, 4);
    b0 = fused(factor, x0, b0);
    b1 = fused(factor, x1, b1);
    b2 = fused(factor, x2, b2);
    b3 = fused(factor, x3, b3);
    factor = v128.load32_splat(a, 8);
    c0 = fused(factor, x0, c0);
    c1 = fused(factor, x1, c1);
    c2 = fused(factor, x2, c2);
    c3 = fused(factor, x3, c3);
    factor = v128.load32_splat(a, 12);
    d0 = fused(factor, x0, d0);
    d1 = fused(factor, x1, d1);
    d2 = fused(factor, x2, d2);
    d3 = fused(factor, x3, d3);
    a += PANEL_STEP;
    b += PANEL_STEP;
  } while (b !== end);
  v128.store(out, a0);
  v128.store(out, a1, 16);
  v128.store(out, a2, 32);
  v128.store(out, a3, 48);
  v128.store(second, b0);
  v128.store(second, b1, 16);
  v128.store(second, b2, 32);
  v128.store(second, b3, 48);
  v128.store(third, c0);
  v128.store(third, c1, 16);
  v128.store(third, c2, 32);
  v128.store(third, c3, 48);
  v128.store(fourth, d0);
  v128.store(fourth, d1, 16);
  v128.store(fourth, d2, 32);
  v128.store(fourth, d3, 48);
}

/** Lays rows out as panels, with zeros after the last. One of the two steps is 4 bytes. */
function pack(source: usize, rowStep: usize, depthStep: usize, rows: usize, depth: usize, out: usize): void {
  const wholeRows = rows & ~(PANEL - 1);
  const wholeDepth = rowStep === 4 ? depth : depth & ~3;
  if (rowStep === 4) {
    for (let step: usize = 0; step < depth; step++) {
      for (let row: usize = 0; row < wholeRows; row += PANEL) {
        const from = source + step * depthStep + row * 4;
        const to = out + row * depth * 4 + step * PANEL_STEP;
        v128.store(to, v128.load(from));
        v128.store(to, v128.load(from, 16), 16);
        v128.store(to, v128.load(from, 32), 32);
        v128.store(to, v128.load(from, 48), 48);
      }
    }
  } else {
    for (let row: usize = 0; row < wholeRows; row += 4) {
      const to = out + (row & ~(PANEL - 1)) * depth * 4 + (row % PANEL) * 4;
      for (let step: usize = 0; step < wholeDepth; step += 4)
        transpose4(source + row * rowStep + step * 4, rowStep, to + step * PANEL_STEP, PANEL_STEP);
    }
  }
  const paddedRows = (rows + PANEL - 1) & ~(PANEL - 1);
  for (let row: usize = wholeDepth < depth ? 0 : wholeRows; row < paddedRows; row++) {
    const to = out + (row & ~(PANEL - 1)) * depth * 4 + (row % PANEL) * 4;
    for (let step = row < wholeRows ? wholeDepth : 0; step < depth; step++)
      store<f32>(to + step * PANEL_STEP, row < rows ? load<f32>(source + row * rowStep + step * depthStep) : 0);
  }
}

function copyRows(source: usize, sourceStep: usize, out: usize, outStep: usize, rows: usize, bytes: usize): void {
  // memory.copy goes a word at a time in a shared memory.
  for (let row: usize = 0; row < rows; row++, source += sourceStep, out += outStep) {
    let at: usize = 0;
    for (; at + 16 <= bytes; at += 16) v128.store(out + at, v128.load(source + at));
    for (; at < bytes; at += 4) store<f32>(out + at, load<f32>(source + at));
  }
}

/** out[i, j] = sum of a[i, k] * b[j, k], plus what it held if `adds`. Steps are in bytes. */
export function multiply(
  out: usize,
  outStep: usize,
  a: usize,
  aRowStep: usize,
  aDepthStep: usize,
  b: usize,
  bRowStep: usize,
  bDepthStep: usize,
  rows: usize,
  columns: usize,
  depth: usize,
  adds: bool,
  scratch: usize,
): void {
  const paddedRows = (rows + PANEL - 1) & ~(PANEL - 1);
  const paddedColumns = (columns + PANEL - 1) & ~(PANEL - 1);
  const left = scratch;
  const right = left + paddedRows * DEPTH * 4;
  // Sums gather in a block of their own, which has no edges and whose rows do not collide in the cache.
  const sums = right + paddedColumns * DEPTH * 4;
  const sumStep = (paddedColumns | PANEL) * 4;
  for (let at = sums; at < sums + paddedRows * sumStep; at += 16) v128.store(at, zeros());
  if (adds) copyRows(out, outStep, sums, sumStep, rows, columns * 4);
  for (let first: usize = 0; first < depth; first += DEPTH) {
    const steps = min(DEPTH, depth - first);
    pack(a + first * aDepthStep, aRowStep, aDepthStep, rows, steps, left);
    pack(b + first * bDepthStep, bRowStep, bDepthStep, columns, steps, right);
    for (let top: usize = 0; top < rows; top += PANEL) {
      for (let column: usize = 0; column < columns; column += PANEL) {
        for (let row = top; row < min(rows, top + PANEL); row += 4) {
          const factors = left + top * steps * 4 + (row - top) * 4;
          addRows(sums + row * sumStep + column * 4, sumStep, factors, right + column * steps * 4, steps);
        }
      }
    }
  }
  copyRows(sums, sumStep, out, outStep, rows, columns * 4);
}
