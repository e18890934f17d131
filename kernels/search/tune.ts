export const T = memory.data(64, 16);
export function tune(i: usize): f32 {
  return load<f32>(T + i * 4);
}
