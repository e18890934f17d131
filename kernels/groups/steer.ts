import { steeredRow, steerRow } from '../feedback/steer';
import { splat } from '../simd';
import { GroupLevels, inverseOf, nearestFloat } from './levels';

let description: usize = 0;
let scales: usize = 0;
let offsets: usize = 0;
let tableWidth: usize = 0;
let groupsInRow: usize = 0;
let groupSize: usize = 0;
let firstColumn: usize = 0;

function groupAt(column: usize): usize {
  return groupsInRow === 0 ? 0 : steeredRow * groupsInRow + (firstColumn + column) / groupSize;
}

function snapToScale(value: usize, column: usize, out: usize): void {
  const levels = changetype<GroupLevels>(description);
  const scale = load<f32>(scales + groupAt(column) * 4);
  const offset = load<f32>(offsets + groupAt(column) * 4);
  const inRange = max(levels.lowest, min(levels.highest, (load<f32>(value) - offset) * inverseOf(scale)));
  const asFloat = nearestFloat(
    splat(inRange),
    splat(levels.smallestNormal),
    i32x4.splat((23 - levels.mantissaBits) << 23),
  );
  store<f32>(out, (levels.smallestNormal > 0 ? f32x4.extract_lane(asFloat, 0) : nearest(inRange)) * scale + offset);
}

function snapToTable(value: usize, column: usize, out: usize): void {
  let level = scales + groupAt(column) * tableWidth * 4;
  for (let stride = (<usize>changetype<GroupLevels>(description).highest + 1) * 2; stride >= 4; stride /= 2)
    if (load<f32>(value) * 2 > load<f32>(level + stride - 4) + load<f32>(level + stride)) level += stride;
  store<f32>(out, load<f32>(level));
}

/**
 * Steers a block that starts at column `first` onto the levels of its groups. `width` is the length of a group's table
 * of levels, or 0 for a scale and an offset. `groups` of 0 is one group for all rows.
 */
export function steerGroups(
  rows: usize,
  first: usize,
  groups: usize,
  size: usize,
  levels: usize,
  table: usize,
  width: usize,
  zeroPoints: usize,
): void {
  description = levels;
  scales = table;
  offsets = zeroPoints;
  tableWidth = width;
  groupsInRow = groups;
  groupSize = size;
  firstColumn = first;
  for (let row: usize = 0; row < rows; row++) {
    if (width > 0) steerRow(snapToTable, false);
    else steerRow(snapToScale, false);
  }
}
