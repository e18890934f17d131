import { createHash } from 'node:crypto';
import { basename } from 'node:path';
import { kernelBinary } from '../codecs/kernels.ts';
import type { InputFile } from '../io/input-file.ts';
import { VERSION } from '../runtime/version.ts';
import type { OutputPlan } from './plan.ts';

/** Differs whenever the output's bytes could: with the encoders, the plan, or any input that tiles read. */
export function fingerprintOf(plan: OutputPlan, inputs: ReadonlyMap<string, InputFile>): string {
  const hash = createHash('sha256').update(VERSION).update(kernelBinary());
  for (const { path, size, header } of plan.files) hash.update(`${basename(path)} ${size}`).update(header);
  const withVersion = (key: string, value: string) =>
    key === 'location' ? [value, inputs.get(value)?.version] : value;
  for (const tensor of plan.tensors) hash.update(JSON.stringify(tensor, withVersion));
  return hash.digest('hex');
}
