import { ROWS } from '../search/grid';

/** Chooses the scales of one block in four rows, which lie `stride` bytes apart. */
type Fit = (source: usize, stride: usize, importance: usize) => void;
/** Chooses one row's codes against those scales. */
type Round = (source: usize, row: usize) => void;
/** Writes one row's scales and codes as a block. */
type Pack = (row: usize, out: usize) => void;

/** Encodes whole rows. The source must be readable up to the next multiple of four rows. */
export function encodeBlocks(
  source: usize,
  rows: usize,
  columns: usize,
  importance: usize,
  out: usize,
  blockSize: usize,
  blockBytes: usize,
  fitScales: Fit,
  round: Round,
  pack: Pack,
): void {
  const blocks = columns / blockSize;
  const stride = columns * 4;
  for (let first: usize = 0; first < rows; first += ROWS) {
    const live = min(ROWS, rows - first);
    for (let block: usize = 0; block < blocks; block++) {
      const start = block * blockSize * 4;
      const from = source + first * stride + start;
      fitScales(from, stride, importance ? importance + start : 0);
      for (let row: usize = 0; row < live; row++) {
        round(from + row * stride, row);
        pack(row, out + ((first + row) * blocks + block) * blockBytes);
      }
    }
  }
}
