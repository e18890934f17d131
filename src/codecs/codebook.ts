// A table of levels for each group, fitted by Lloyd's method.

/** The first index from `low` whose value is above `bound`. */
function firstAbove(sorted: Float32Array, bound: number, low = 0): number {
  for (let high = sorted.length; low < high;) {
    const middle = (low + high) >>> 1;
    if ((sorted[middle] as number) > bound) high = middle;
    else low = middle + 1;
  }
  return low;
}

/** Moves each level to the mean of its values, again and again. Returns how much of their energy is explained. */
function settle(levels: Float64Array, sorted: Float32Array, sums: Float64Array, passes: number): number {
  let explained = 0;
  for (let pass = 0, before = -1; pass < passes && explained > before; pass++) {
    [before, explained] = [explained, 0];
    for (let level = 0, start = 0; level < levels.length; level++) {
      const next = levels[level + 1];
      const end =
        next === undefined ? sorted.length : firstAbove(sorted, ((levels[level] as number) + next) / 2, start);
      if (end === start) continue;
      const total = (sums[end] as number) - (sums[start] as number);
      levels[level] = total / (end - start);
      explained += total * (levels[level] as number);
      start = end;
    }
  }
  return explained;
}

/** Fills `table` with rising levels for `values`: the better of two starts, an even grid and one that follows the density. */
export function fitCodebook(values: Float32Array, table: Float32Array, passes: number): void {
  const sorted = values.toSorted();
  const [low, high, count] = [sorted[0] as number, sorted.at(-1) as number, table.length];
  if (sorted.length <= count) {
    table.fill(high).set(sorted);
    return;
  }
  const sums = new Float64Array(sorted.length + 1);
  for (let at = 0; at < sorted.length; at++) sums[at + 1] = (sums[at] as number) + (sorted[at] as number);
  const even = new Float64Array(count).map((_, at) => low + ((high - low) * at) / (count - 1));
  const blended = even.map(
    (level, at) => 0.3 * level + 0.7 * (sorted[Math.floor(((at + 0.5) * sorted.length) / count)] as number),
  );
  table.set(settle(even, sorted, sums, 2 * passes) >= settle(blended, sorted, sums, 2 * passes) ? even : blended);
}

/** `table` must not fall from one level to the next. */
export function nearestLevels(values: Float32Array, table: Float32Array, codes: Int32Array): void {
  const bounds = table.subarray(1).map((level, at) => (level + (table[at] as number)) / 2);
  for (let at = 0; at < values.length; at++) codes[at] = firstAbove(bounds, values[at] as number);
}
