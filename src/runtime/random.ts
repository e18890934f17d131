/** Numbers from 0 up to 1 that depend on the seed alone, which must be a whole number above 0. */
export function seededRandom(seed: number): () => number {
  let state = seed;
  return () => {
    state = (state * 48271) % 2147483647;
    return state / 2147483647;
  };
}
