// Matrix products in WGSL. A workgroup makes one tile of the result, from slices of both factors in its own memory.
import { range } from '../../runtime/sizes.ts';

/** The side of a workgroup's tile. */
export const tileOf = (unit?: MatrixUnit) => 8 * (unit?.side ?? 16);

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
const opening = (
  a: FactorLayout,
  b: FactorLayout,
  tile: number,
  threads: number,
  declarations: string,
  builtins = '',
) => `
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
    let top_a = (8 * band + order % (8 * groups.x) % bandRows) * ${tile};
    let top_b = order % (8 * groups.x) / bandRows * ${tile};
    let start_out = call.out.x + group.z * call.out.z;
    let start_a = call.a.x + group.z * call.a.z;
    let start_b = call.b.x + group.z / call.b.w * call.b.z;`;

/** Each thread's share of a slice of a factor: where it lies, and the statement that fetches it into a register. */
function shares(name: 'a' | 'b', { isTurned }: FactorLayout, tile: number, depth: number, threads: number) {
  return range((tile * depth) / 4 / threads).map((index) => {
    const item = `(thread + ${index * threads})`;
    const across = (isTurned ? tile : depth) / 4;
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

/** Drivers unroll these themselves. Unrolled here, they take a software driver minutes to compile. */
const loop = (name: string, count: number, body: string) =>
  `for (var ${name} = 0u; ${name} < ${count}; ${name}++) { ${body} }`;

/** In f32, with 8 x 8 results in each thread's registers. */
export function floatProduct(a: FactorLayout, b: FactorLayout, depth: number): string {
  const [tile, threads] = [tileOf(), 256];
  const stride = tile / 4 + 1;
  const slices = ['a', 'b'].map((name) => `var<workgroup> slice_${name}: array<array<f32, 4>, ${2 * depth * stride}>;`);
  const four = (name: string, step: string, row: string) =>
    `slice_${name}[(half * ${depth} + ${step}) * ${stride} + ${row} / 4]`;
  const vector = (name: string, row: string) => `vec4f(${range(4).map((at) => `${four(name, 'step', row)}[${at}]`)})`;
  const multiply = `
    ${lines(2, (side) => `let a${side} = ${vector('a', `(row + ${16 * side})`)}; let b${side} = ${vector('b', `(column + ${32 * side})`)};`)}
    ${lines(16, (at) => `sums[${at}] = fma(vec4f(a${at >> 3}[${(at >> 1) % 4}]), b${at % 2}, sums[${at}]);`)}`;
  const putFour = lines(
    4,
    (lane) =>
      `put(start_out, top_a + row + at / 8 * 16 + at / 2 % 4, top_b + column + at % 2 * 32 + ${lane}, results[at][${lane}]);`,
  );
  return `${opening(a, b, tile, threads, slices.join('\n'))}
    let row = thread / 64 * 32 + thread % 32 / 8 * 4;
    let column = thread / 32 % 2 * 64 + thread % 8 * 4;
    var sums: array<vec4f, 16>;
    ${sliceLoop(
      [...shares('a', a, tile, depth, threads), ...shares('b', b, tile, depth, threads)],
      depth,
      ({ name, isTurned, row, step, register }) =>
        lines(
          4,
          (at) =>
            `${isTurned ? `${four(name, step, row)}[${at}]` : `${four(name, `${step} + ${at}`, row)}[${row} % 4]`} = ${register}[${at}];`,
        ),
      loop('step', depth, multiply),
    )}
    var results = sums;
    ${loop('at', 16, putFour)}
  }`;
}

/** With the factors rounded to f16, on the GPU's matrix units. Each subgroup makes 2 x 4 of their patches. */
export function halfProduct(a: FactorLayout, b: FactorLayout, unit: MatrixUnit): string {
  const { side, lanes } = unit;
  const [tile, depth, threads, down, across] = [tileOf(unit), 16, 8 * lanes, 2, 4];
  // Padding keeps the rows of a slice in different banks.
  const strideOf = (isTurned: boolean) => (isTurned ? tile : depth) + 8;
  const sliceSize = tile * (depth + 8);
  const place = (isTurned: boolean, row: string, step: string) =>
    `half * ${sliceSize} + (${isTurned ? step : row}) * ${strideOf(isTurned)} + ${isTurned ? row : step}`;
  const load = (name: 'a' | 'b', { isTurned }: FactorLayout, row: string) => {
    const type = `subgroup_matrix_${name === 'a' ? 'left' : 'right'}<f16, ${side}, ${side}>`;
    const order = isTurned === (name === 'a') ? 'col_major' : 'row_major';
    return `subgroupMatrixLoad<${type}, ${order}>(&slice_${name}, ${place(isTurned, row, `part * ${side}`)}, ${strideOf(isTurned)})`;
  };
  const eachPatch = (body: string) =>
    loop('at', down * across, `let i = at % ${down} * ${side}; let j = at / ${down} * ${side}; ${body}`);
  const multiply = `sums[at] = subgroupMatrixMultiplyAccumulate(${load('a', a, 'row + i')}, ${load('b', b, 'column + j')}, sums[at]);`;
  const putPatch = `
    workgroupBarrier();
    subgroupMatrixStore<row_major>(&patches, team * ${side * side}, sums[at], ${side});
    workgroupBarrier();
    for (var item = lane; item < ${side * side}; item += ${lanes}) {
      put(start_out, top_a + row + i + item / ${side}, top_b + column + j + item % ${side}, patches[team * ${side * side} + item]);
    }`;
  const declarations = `
    ${['a', 'b'].map((name) => `var<workgroup> slice_${name}: array<f16, ${2 * sliceSize}>;`).join('\n')}
    var<workgroup> patches: array<f32, ${8 * side * side}>;`;
  return `
    enable f16;
    enable subgroups;
    enable chromium_experimental_subgroup_matrix;
    ${opening(a, b, tile, threads, declarations, '@builtin(subgroup_id) team: u32, @builtin(subgroup_invocation_id) lane: u32')}
    let row = team / 2 * ${down * side};
    let column = team % 2 * ${across * side};
    var sums: array<subgroup_matrix_result<f32, ${side}, ${side}>, ${down * across}>;
    ${sliceLoop(
      [...shares('a', a, tile, depth, threads), ...shares('b', b, tile, depth, threads)],
      depth,
      ({ name, isTurned, row, step, register }) =>
        lines(4, (at) => `slice_${name}[${place(isTurned, row, step)} + ${at}] = f16(${register}[${at}]);`),
      loop('part', depth / side, eachPatch(multiply)),
    )}
    ${eachPatch(putPatch)}
  }`;
}
