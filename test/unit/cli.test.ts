import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { beforeEach, expect, test } from 'vitest';
import { runCli } from '../support/cli.ts';
import { scratch } from '../support/files.ts';
import { randomValues, writeLlama } from '../support/models.ts';

let cwd: string;
const bitpress = (line) => runCli(line.split(' '), { cwd });

beforeEach(() => {
  cwd = scratch();
  writeLlama(join(cwd, 'tiny'), { config: { intermediate_size: 288 } });
});

test('the output is named after the model, with the summary on stdout and progress on stderr', async () => {
  const { status, stdout, stderr } = await bitpress('convert tiny --to q4_k_m');
  expect([status, readdirSync(cwd).sort()]).toEqual([0, ['tiny', 'tiny-972K-Q4_K_M.gguf']]);
  expect(stdout).toMatch(
    /^Q4_K_M: [\d.]+ kB \([\d,]+ bytes\), 5\.\d\d bits per weight\n.*wrote .*\n.*largest errors.*\n +blk\.\d\.\S+ +Q4_K +7\.\d+%/,
  );
  expect(stderr).toMatch(/100% +[\d.]+M weights\/s +0 s left\n$/);
  expect(stderr).not.toContain('\u001b');
});

test('--dry-run lists each tensor and fallback', async () => {
  const { stdout } = await bitpress('quantize tiny --to q4_k_m --dry-run');
  expect(stdout).toMatch(/blk.0.ffn_down.weight +256 x 288 +Q5_0 \(fallback from Q4_K\) +50.7 kB/);
  expect(readdirSync(cwd)).toEqual(['tiny']);
});

test('--json prints one document, for a result and for an error', async () => {
  expect(JSON.parse((await bitpress('quantize tiny --to q8_0 --json')).stdout)).toMatchObject({
    written: true,
    outputs: [{ target: 'Q8_0' }],
  });
  for (const line of ['quantize tiny --to q8_0 --json', 'quantize tiny --json']) {
    expect(JSON.parse((await bitpress(line)).stdout).error.kind).toBe('usage');
  }
});

test.each([
  ['quantize tiny', 2, /--to/],
  ['quantize tiny --to q9', 2, /"q9" is not a target. Choose from f32/],
  ['quantize tiny --to q2_k_s', 2, /at most 128 tokens/],
  ['quantize tiny --to q8_0 --threads 1.5', 2, /--threads must be a whole number/],
  ['quantize tiny --to q8_0,f16 -o one.gguf', 2, /-o names a folder/],
  ['quantize missing --to q8_0', 1, /missing does not exist/],
  ['quantize tiny/none.gguf --to q8_0', 1, /none.gguf does not exist/],
  ['quantize tiny --to q8_0 -o tiny/config.json/out.gguf', 1, /ENOTDIR|EEXIST/],
])('%s exits with %d and no stack trace', async (line, expected, message) => {
  const { status, stderr } = await bitpress(line);
  expect([status, stderr]).toEqual([expected, expect.stringMatching(message)]);
  expect(stderr).not.toMatch(/^\s+at /m);
});

test('control characters from a model do not reach the terminal', async () => {
  writeLlama(join(cwd, 'odd'), {
    edit: (tensors) => Object.assign(tensors, { '\u001b[2Jx\u009b': { shape: [1], values: randomValues(1) } }),
  });
  expect((await bitpress('quantize odd --to q8_0')).stderr).toContain('Unknown: \\u001b[2Jx\\u009b');
});
