// The row primitives in WGSL. One workgroup takes one row.
import { range } from '../../runtime/sizes.ts';
import type { RowPrimitive } from '../primitives.ts';

const MEAN_AND_SCALE = `
  var total = 0.0;
  EACH { total += m1[p1 + at]; }
  let mean = n.y * sumOf(total, lane) / f32(count);
  var energy = 0.0;
  EACH { let centred = m1[p1 + at] - mean; energy += centred * centred; }
  let scale = 1 / sqrt(sumOf(energy, lane) / f32(count) + n.x);`;

/** Matrices are m0 to m3, and their rows start at p0 to p3. `n` holds the numbers. */
const BODIES: Record<RowPrimitive, { matrices: number; writes?: number; code: string }> = {
  add: { matrices: 2, code: 'EACH { m0[p0 + at] = select(0.0, m0[p0 + at], n.x != 0) + n.y * m1[p1 + at]; }' },
  times: { matrices: 2, code: 'EACH { m0[p0 + at] = m1[p1 + at] * select(m0[p0 + at], m1[p1 + at], n.x != 0); }' },
  weigh: { matrices: 2, code: 'EACH { m0[p0 + at] *= m1[p1]; }' },
  normalize: {
    matrices: 3,
    code: `${MEAN_AND_SCALE} EACH { m0[p0 + at] = (m1[p1 + at] - mean) * scale * m2[p2 + at]; }`,
  },
  unnormalize: {
    matrices: 3,
    code: `${MEAN_AND_SCALE}
      var sums = vec2f();
      EACH { sums += m0[p0 + at] * m2[p2 + at] * vec2f(n.y, (m1[p1 + at] - mean) * scale * scale); }
      sums = vec2f(sumOf(sums.x, lane), sumOf(sums.y, lane)) / f32(count);
      EACH { m0[p0 + at] = (m0[p0 + at] * m2[p2 + at] - sums.x - (m1[p1 + at] - mean) * sums.y) * scale; }`,
  },
  unactivate: {
    matrices: 2,
    code: `
      let terms = select(vec2f(1.5957691, 0.0713548), vec2f(1, 0), n.x == 0);
      EACH {
        let x = m1[p1 + at];
        let gate = sigmoid(x * (terms.x + terms.y * x * x));
        m0[p0 + at] *= gate * (1 + x * (terms.x + 3 * terms.y * x * x) * (1 - gate));
      }`,
  },
  unsoftmax: {
    matrices: 2,
    code: `
      var total = 0.0;
      EACH { total += m0[p0 + at] * m1[p1 + at]; }
      total = sumOf(total, lane);
      EACH { m0[p0 + at] = (m0[p0 + at] - total) * m1[p1 + at] * n.x; }`,
  },
  rotate: {
    matrices: 2,
    code: `
      let size = u32(n.x);
      let pairs = u32(n.y);
      for (var item = lane; item < count / size * pairs; item += LANES) {
        let pair = item % pairs;
        let at = p0 + item / pairs * size + select(pair, 2 * pair, n.z != 0);
        let other = at + select(pairs, 1, n.z != 0);
        let turn = vec2f(m1[p1 + 2 * pair], m1[p1 + 2 * pair + 1]);
        let x = vec2f(m0[at], m0[other]);
        m0[at] = x.x * turn.x - x.y * turn.y;
        m0[other] = dot(x, turn.yx);
      }`,
  },
  softmax: {
    matrices: 1,
    code: `
      let end = count - u32(n.y) + row % u32(n.y) + 1;
      let start = end - min(end, u32(n.z));
      var most = LOWEST;
      EACH { if (at >= start && at < end) { most = max(most, m0[p0 + at]); } }
      most = largestOf(most, lane);
      var total = 0.0;
      EACH { if (at >= start && at < end) { total += exp((m0[p0 + at] - most) * n.x); } }
      total = sumOf(total, lane);
      EACH { m0[p0 + at] = select(0.0, exp(min(m0[p0 + at] - most, 0) * n.x) / total, at >= start && at < end); }`,
  },
  activate: {
    matrices: 1,
    code: `
      EACH {
        let x = m0[p0 + at];
        if (n.x == 0) { m0[p0 + at] = x * sigmoid(x); }
        else if (n.x == 1) { m0[p0 + at] = x * sigmoid(x * (1.5957691 + 0.0713548 * x * x)); }
        else { m0[p0 + at] = n.y * (2 * sigmoid(2 * x / n.y) - 1); }
      }`,
  },
  gather: { matrices: 3, code: 'EACH { m0[p0 + at] = m2[p2 + u32(m1[p1]) * count + at]; }' },
  scatter: { matrices: 3, writes: 2, code: 'EACH { m2[p2 + u32(m1[p1]) * count + at] += m1[p1 + 1] * m0[p0 + at]; }' },
  score: {
    matrices: 4,
    writes: 3,
    code: `
      var most = vec2f(LOWEST);
      EACH { most = max(most, vec2f(m0[p0 + at], m1[p1 + at])); }
      most = vec2f(largestOf(most.x, lane), largestOf(most.y, lane));
      var best = LOWEST;
      var sums = vec2f();
      EACH {
        let own = m0[p0 + at];
        let base = m1[p1 + at];
        if (own == most.x) { best = max(best, -f32(at)); }
        sums += vec2f(exp(own - most.x), exp(base - most.y) * (base - own));
      }
      best = -largestOf(best, lane);
      sums = vec2f(sumOf(sums.x, lane), sumOf(sums.y, lane));
      if (lane == 0) {
        let wanted = u32(m2[p2]) - u32(n.x);
        m3[p3] = most.x;
        m3[p3 + 1] = n.x + best;
        m3[p3 + 2] = sums.x;
        m3[p3 + 3] = sums.y;
        m3[p3 + 4] = select(0.0, m0[p0 + min(wanted, count - 1)], wanted < count);
      }`,
  },
};

const reduction = (name: string, combined: string) => `
  fn ${name}(value: f32, lane: u32) -> f32 {
    workgroupBarrier();
    parts[lane] = value;
    for (var gap = LANES / 2; gap > 0; gap /= 2) {
      workgroupBarrier();
      if (lane < gap) { let a = parts[lane]; let b = parts[lane + gap]; parts[lane] = ${combined}; }
    }
    workgroupBarrier();
    return parts[0];
  }`;

/** A dispatch is at most this wide, so rows wrap into its second axis. */
export const ROWS_ACROSS = 32768;

export function rowShader(name: RowPrimitive): string {
  const { matrices, writes = 0, code } = BODIES[name];
  const each = (line: (index: number) => string) => range(matrices).map(line).join('\n');
  return `
    // For each matrix: its offset, rows, row step and columns.
    struct Call { places: array<vec4u, 4>, numbers: vec4f }
    @group(0) @binding(0) var<uniform> call: Call;
    ${each((at) => `@group(0) @binding(${at + 1}) var<storage, ${at === writes ? 'read_write' : 'read'}> m${at}: array<f32>;`)}
    const LANES = 64u;
    const LOWEST = -3e38f;
    var<workgroup> parts: array<f32, LANES>;
    ${reduction('sumOf', 'a + b')}
    ${reduction('largestOf', 'max(a, b)')}
    fn sigmoid(x: f32) -> f32 { return 1 / (1 + exp(min(-x, 80))); }

    @compute @workgroup_size(LANES)
    fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) lane: u32) {
      let row = group.y * ${ROWS_ACROSS} + group.x;
      if (row >= call.places[0].y) { return; }
      let count = call.places[0].w;
      let n = call.numbers;
      ${each((at) => `let p${at} = call.places[${at}].x + row % call.places[${at}].y * call.places[${at}].z;`)}
      ${code.replaceAll('EACH', 'for (var at = lane; at < count; at += LANES)')}
    }`;
}
