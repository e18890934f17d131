// Matrix products in WGSL. A workgroup makes one tile of the result, from slices of both factors in its own memory.
import { range } from '../../runtime/sizes.ts';

export const TILE = 128;

/** How a factor lies in memory. */
export interface FactorLayout {
  /** Neighbouring floats are neighbouring rows, not neighbouring steps of depth. */
  isTurned: boolean;
  /** It can be read four floats at a time. */
  isAligned: boolean;
}

/** The size of the f16 subgroup matrices that sum in f32, and of the subgroups that run them. */
export interface MatrixUnit {
  side: number;
  lanes: number;
}

const lines = (count: number, line: (index: number) => string) => range(count).map(line).join('\n');

/** Declares a factor, and the function that reads four neighbouring floats of it, with zeros past its edges. */
function factor(name: 'a' | 'b', binding: number, { isTurned, isAligned }: FactorLayout): string {
  const [outer, inner] = isTurned ? ['step', 'row'] : ['row', 'step'];
  const rows = name === 'a' ? 'call.size.x' : 'call.size.y';
  const [outerEnd, innerEnd] = isTurned ? ['call.size.z', rows] : [rows, 'call.size.z'];
  return `
    @group(0) @binding(${binding}) var<storage, read> ${name}: array<${isAligned ? 'vec4f' : 'f32'}>;
    fn read_${name}(start: u32, row: u32, step: u32) -> vec4f {
      var values = vec4f();
      let at = start + ${outer} * call.${name}.y + ${inner};
      if (${outer} < ${outerEnd} && ${inner} < ${innerEnd}) {
        ${isAligned ? `values = ${name}[at / 4];` : lines(4, (at) => `if (${inner} + ${at} < ${innerEnd}) { values[${at}] = ${name}[at + ${at}]; }`)}
      }
      return values;
    }`;
}

/** What both kernels start with. `size` is rows, columns, depth and whether to add; the rest is offset, stride and batch step. */
const opening = (a: FactorLayout, b: FactorLayout, threads: number, declarations: string, builtins = '') => `
  struct Call { size: vec4u, out: vec4u, a: vec4u, b: vec4u }
  @group(0) @binding(0) var<uniform> call: Call;
  @group(0) @binding(1) var<storage, read_write> out: array<f32>;
  ${factor('a', 2, a)}
  ${factor('b', 3, b)}
  ${declarations}
  fn put(start: u32, row: u32, column: u32, value: f32) {
    if (row >= call.size.x || column >= call.size.y) { return; }
    let at = start + row * call.out.y + column;
    if (call.size.w != 0) { out[at] += value; } else { out[at] = value; }
  }
  @compute @workgroup_size(${threads})
  fn main(@builtin(workgroup_id) group: vec3u, @builtin(num_workgroups) groups: vec3u, @builtin(local_invocation_index) thread: u32, ${builtins}) {
    // Tiles go in bands of eight rows, so that those in flight share their factors in the cache.
    let order = group.y * groups.x + group.x;
    let band = order / (8 * groups.x);
    let bandRows = min(8, groups.y - 8 * band);
    let top_a = (8 * band + order % (8 * groups.x) % bandRows) * ${TILE};
    let top_b = order % (8 * groups.x) / bandRows * ${TILE};
    let start_out = call.out.x + group.z * call.out.z;
    let start_a = call.a.x + group.z * call.a.z;
    let start_b = call.b.x + group.z / call.b.w * call.b.z;`;

/** Each thread's share of a slice of a factor: where it lies, and the statement that fetches it into a register. */
function shares(name: 'a' | 'b', { isTurned }: FactorLayout, depth: number, threads: number) {
  return range((TILE * depth) / 4 / threads).map((index) => {
    const item = `(thread + ${index * threads})`;
    const across = (isTurned ? TILE : depth) / 4;
    const [outer, inner] = [`(${item} / ${across})`, `(${item} % ${across} * 4)`];
    const [row, step] = isTurned ? [inner, outer] : [outer, inner];
    const register = `next_${name}${index}`;
    const fetch = (first: string) =>
      `${register} = read_${name}(start_${name}, top_${name} + ${row}, ${first} + ${step});`;
    return { name, isTurned, row, step, register, fetch };
  });
}

/** The loop over slices. The next slice is fetched while this one is multiplied, and two buffers take turns. */
function sliceLoop(
  all: ReturnType<typeof shares>,
  depth: number,
  store: (share: (typeof all)[number]) => string,
  multiply: string,
) {
  return `
    ${all.map(({ fetch }) => `var ${fetch('0')}`).join('\n')}
    for (var first = 0u; first < call.size.z; first += ${depth}) {
      let half = first / ${depth} % 2;
      ${all.map(store).join('\n')}
      workgroupBarrier();
      ${all.map(({ fetch }) => fetch(`first + ${depth}`)).join('\n')}
      ${multiply}
    }`;
}

/** In f32, with 8 x 8 results in each thread's registers. */
export function floatProduct(a: FactorLayout, b: FactorLayout, depth: number): string {
  const [threads, stride] = [256, TILE / 4 + 1];
  const slices = ['a', 'b'].map((name) => `var<workgroup> slice_${name}: array<array<f32, 4>, ${2 * depth * stride}>;`);
  const place = (step: string, row: string) => `[(half * ${depth} + ${step}) * ${stride} + ${row} / 4]`;
  const vector = (name: string, step: number, row: string) =>
    `vec4f(${range(4).map((at) => `slice_${name}${place(`${step}`, row)}[${at}]`)})`;
  const multiply = (step: number) => `{
    ${lines(2, (side) => `let a${side} = ${vector('a', step, `(row + ${16 * side})`)}; let b${side} = ${vector('b', step, `(column + ${32 * side})`)};`)}
    ${lines(16, (at) => `sum${at} = fma(vec4f(a${at >> 3}[${(at >> 1) % 4}]), b${at % 2}, sum${at});`)}
  }`;
  return `${opening(a, b, threads, slices.join('\n'))}
    let row = thread / 64 * 32 + thread % 32 / 8 * 4;
    let column = thread / 32 % 2 * 64 + thread % 8 * 4;
    ${lines(16, (at) => `var sum${at} = vec4f();`)}
    ${sliceLoop(
      [...shares('a', a, depth, threads), ...shares('b', b, depth, threads)],
      depth,
      ({ name, isTurned, row, step, register }) =>
        lines(4, (at) =>
          isTurned
            ? `slice_${name}${place(step, row)}[${at}] = ${register}[${at}];`
            : `slice_${name}${place(`${step} + ${at}`, row)}[${row} % 4] = ${register}[${at}];`,
        ),
      lines(depth, multiply),
    )}
    ${lines(64, (at) => `put(start_out, top_a + row + ${(at >> 5) * 16 + ((at >> 3) % 4)}, top_b + column + ${((at >> 2) % 2) * 32 + (at % 4)}, sum${at >> 2}[${at % 4}]);`)}
  }`;
}

/** With the factors rounded to f16, on the GPU's matrix units. Each subgroup makes 32 x 64 of the results. */
export function halfProduct(a: FactorLayout, b: FactorLayout, { side, lanes }: MatrixUnit): string {
  const [depth, threads, down, across] = [16, 8 * lanes, 32 / side, 64 / side];
  // Padding keeps the rows of a slice in different banks.
  const strideOf = (isTurned: boolean) => (isTurned ? TILE : depth) + 8;
  const sliceSize = TILE * (depth + 8);
  const place = (isTurned: boolean, row: string, step: string) =>
    `half * ${sliceSize} + (${isTurned ? step : row}) * ${strideOf(isTurned)} + ${isTurned ? row : step}`;
  const load = (name: 'a' | 'b', { isTurned }: FactorLayout, row: string, step: number) => {
    const type = `subgroup_matrix_${name === 'a' ? 'left' : 'right'}<f16, ${side}, ${side}>`;
    const order = isTurned === (name === 'a') ? 'col_major' : 'row_major';
    return `subgroupMatrixLoad<${type}, ${order}>(&slice_${name}, ${place(isTurned, row, `${step}`)}, ${strideOf(isTurned)})`;
  };
  const multiply = (part: number) => `{
    ${lines(down, (at) => `let a${at} = ${load('a', a, `row + ${at * side}`, part * side)};`)}
    ${lines(across, (at) => `let b${at} = ${load('b', b, `column + ${at * side}`, part * side)};`)}
    ${lines(down * across, (at) => `sum${at} = subgroupMatrixMultiplyAccumulate(a${at % down}, b${Math.floor(at / down)}, sum${at});`)}
  }`;
  const putPatch = (at: number) => `
    workgroupBarrier();
    subgroupMatrixStore<row_major>(&patches, team * ${side * side}, sum${at}, ${side});
    workgroupBarrier();
    for (var at = lane; at < ${side * side}; at += ${lanes}) {
      let row = top_a + row + ${(at % down) * side} + at / ${side};
      put(start_out, row, top_b + column + ${Math.floor(at / down) * side} + at % ${side}, patches[team * ${side * side} + at]);
    }`;
  const declarations = `
    ${['a', 'b'].map((name) => `var<workgroup> slice_${name}: array<f16, ${2 * sliceSize}>;`).join('\n')}
    var<workgroup> patches: array<f32, ${8 * side * side}>;`;
  return `
    enable f16;
    enable subgroups;
    enable chromium_experimental_subgroup_matrix;
    ${opening(a, b, threads, declarations, '@builtin(subgroup_id) team: u32, @builtin(subgroup_invocation_id) lane: u32')}
    let row = team / 2 * 32;
    let column = team % 2 * 64;
    ${lines(down * across, (at) => `var sum${at} = subgroup_matrix_result<f32, ${side}, ${side}>();`)}
    ${sliceLoop(
      [...shares('a', a, depth, threads), ...shares('b', b, depth, threads)],
      depth,
      ({ name, isTurned, row, step, register }) =>
        lines(4, (at) => `slice_${name}[${place(isTurned, row, step)} + ${at}] = f16(${register}[${at}]);`),
      lines(depth / side, multiply),
    )}
    ${lines(down * across, putPatch)}
  }`;
}
