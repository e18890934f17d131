import { mulAdd, splat, sumOfLanes, zeros } from '../simd';

/**
 * Writes the inverse of the lower Cholesky factor of a square whose side 4 divides. `factor` is room for another such
 * square. Returns false if the square is not positive definite.
 */
export function invertFactor(square: usize, side: usize, factor: usize, out: usize): bool {
  const stride = side * 4;
  memory.fill(factor, 0, side * stride);
  memory.fill(out, 0, side * stride);
  for (let row: usize = 0; row < side; row++) {
    const own = factor + row * stride;
    const inverse = out + row * stride;
    for (let column: usize = 0; column <= row; column++) {
      const other = factor + column * stride;
      let products = zeros();
      for (let at: usize = 0; at < column * 4; at += 16)
        products = mulAdd(v128.load(own + at), v128.load(other + at), products);
      const left = <f32>(<f64>load<f32>(square + row * stride + column * 4) - sumOfLanes(products));
      if (column === row && !(left > 1e-30 && left < Infinity)) return false;
      store<f32>(own + column * 4, column === row ? sqrt(left) : left / load<f32>(other + column * 4));
    }
    const perPivot = <f32>1 / load<f32>(own + row * 4);
    for (let column: usize = 0; column < row; column++) {
      const share = splat(-load<f32>(own + column * 4) * perPivot);
      for (let at: usize = 0; at <= column * 4; at += 16)
        v128.store(inverse + at, mulAdd(share, v128.load(out + column * stride + at), v128.load(inverse + at)));
    }
    store<f32>(inverse + row * 4, perPivot);
  }
  return true;
}
