import { existsSync, mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, expect, test } from 'vitest';
import { quantize } from '../../src/index.ts';
import { python } from './peers.ts';

const root = mkdtempSync(join(tmpdir(), 'bitpress-'));
afterAll(() => rmSync(root, { recursive: true }));

const failures = python('make_sources.py', root);
const [pairs, notices] = [{}, {}];
for (const name of Object.keys(failures)) {
  const [source, output] = [join(root, name), join(root, 'decoded', name)];
  const lora = existsSync(join(source, 'adapter')) ? join(source, 'adapter') : undefined;
  try {
    notices[name] = (await quantize({ source, lora, to: 'hf:f32', output })).notices.join();
    if (!failures[name]) pairs[name] = [output, `${source}.safetensors`];
  } catch (error) {
    failures[name] ??= error;
  }
}
const verdicts = python('compare_weights.py', JSON.stringify(pairs));

/** These libraries round what they decode to the model's type, where we keep all of it. */
const toleranceOf = (name) => (name.startsWith('gptq') ? 2 ** -11 : /^[A-Z]/.test(name) ? 2 ** -8 : 1e-6);

test.each(Object.keys(failures))('%s decodes to what its own library decodes', (name) => {
  expect(failures[name]).toBeNull();
  const { faults, gap } = verdicts[name];
  expect(faults).toEqual([]);
  expect(gap[1], gap[0]).toBeLessThan(toleranceOf(name));
  expect(notices[name].includes('already quantized')).toBe(!/pickle|lora/.test(name));
});
