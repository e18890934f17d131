// An f16 step, then a bit for each of 128 weights: set for the step, clear for its negative.
import { isSteered, steerRow } from '../feedback/steer';
import { loadHalf, toHalves } from '../half';
import { signMask } from '../lattice/block';
import { splat, spreadSum, zeros } from '../simd';

let snappedBlock: usize = 0;

function snap(value: usize, column: usize, out: usize): void {
  const isSet = <u32>(load<f32>(value) >= 0);
  const byte = snappedBlock + 2 + column / 8;
  const bit = <u32>column % 8;
  store<u8>(byte, (<u32>load<u8>(byte) & ~(1 << bit)) | (isSet << bit));
  store<f32>(out, f32x4.extract_lane(loadHalf(snappedBlock), 0) * (<f32>isSet * 2 - 1));
}

export function encodeQ1_0(source: usize, rows: usize, columns: usize, _importance: usize, out: usize): void {
  for (const end = source + rows * columns * 4; source < end; out += 18) {
    let sizes = zeros();
    for (let at: usize = 0; at < 16; at++, source += 32) {
      const low = v128.load(source);
      const high = v128.load(source, 16);
      sizes = f32x4.add(sizes, f32x4.add(f32x4.abs(low), f32x4.abs(high)));
      store<u8>(out + at, ~(i32x4.bitmask(low) | (i32x4.bitmask(high) << 4)), 2);
    }
    v128.store16_lane(out, toHalves(f32x4.mul(spreadSum(sizes), splat(1.0 / 128))), 0);
    snappedBlock = out;
    if (isSteered) steerRow(snap, false);
  }
}

export function decodeQ1_0(source: usize, count: usize, out: usize): void {
  for (const end = out + count * 4; out < end; source += 18) {
    const step = loadHalf(source);
    for (let at = 0; at < 32; at++, out += 16) {
      v128.store(out, v128.xor(step, signMask(~(<i32>load<u8>(source + (at >> 1), 2) >> ((at & 1) * 4)))));
    }
  }
}
