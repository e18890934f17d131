/** A column that calibration never saw in use still counts this much, as a share of the mean. */
const FLOOR = 1e-4;

/**
 * Turns sums of squared inputs into search weights with a mean near 1, in place.
 * Returns false when they are all zero, as for an expert that no token reached.
 */
export function conditionImportance(sums: Float32Array): boolean {
  let total = 0;
  for (let column = 0; column < sums.length; column++) total += sums[column] as number;
  if (total === 0) return false;
  const scale = sums.length / total;
  for (let column = 0; column < sums.length; column++) sums[column] = (sums[column] as number) * scale + FLOOR;
  return true;
}
