// Searches over stored bytes, for damage that needs no decoding to be seen.

/** The index of the first item whose word at its start has every bit of `mask` set, or -1. Items are `stride` bytes. */
export function findAllSet(source: usize, count: i32, stride: i32, mask: i32): i32 {
  let index = 0;
  if (stride <= 4) {
    const masks = stride === 4 ? i32x4.splat(mask) : stride === 2 ? i16x8.splat(<i16>mask) : i8x16.splat(<i8>mask);
    for (const step = 32 / stride; index + step <= count; index += step) {
      const at = source + index * stride;
      if (v128.any_true(v128.or(allSet(v128.load(at), masks, stride), allSet(v128.load(at, 16), masks, stride)))) break;
    }
  }
  for (; index < count; index++) if ((load<i32>(source + index * stride) & mask) === mask) return index;
  return -1;
}

function allSet(items: v128, masks: v128, width: i32): v128 {
  const bits = v128.and(items, masks);
  return width === 2 ? i16x8.eq(bits, masks) : width === 4 ? i32x4.eq(bits, masks) : i8x16.eq(bits, masks);
}

function isZero(at: usize): bool {
  return !v128.any_true(
    v128.or(v128.or(v128.load(at), v128.load(at, 16)), v128.or(v128.load(at, 32), v128.load(at, 48))),
  );
}

/** The address of a byte in the next run of 128 or more zeros, or of some shorter runs; else `end`. */
export function findZeros(at: usize, end: usize): usize {
  while (at + 64 <= end && !isZero(at)) at += 64;
  return at + 64 <= end ? at : end;
}

/** The address of the first byte from `at` that is not zero, or `end`. */
export function skipZeros(at: usize, end: usize): usize {
  while (at + 64 <= end && isZero(at)) at += 64;
  while (at < end && load<u8>(at) === 0) at++;
  return at;
}
