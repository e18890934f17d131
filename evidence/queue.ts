import assert from 'node:assert/strict';
import { createHash } from 'node:crypto';
import * as fs from 'node:fs';
import { join } from 'node:path';
import { Redis } from 'ioredis';
import { generatedLayers } from '../bench/generated.ts';
import { prepared, table, WORK } from '../bench/work.ts';
import { MiB, range, sum } from '../src/runtime/sizes.ts';
import { run } from '../test/peers/peers.ts';
import { writeLlama } from '../test/support/models.ts';
import { startValkey, startWorker } from '../test/support/queue-server.ts';
import { timed } from './timed.ts';

const ROUNDS = 2;

/** Layers of 67M weights, beside an importance matrix in llama.cpp's older format that favours no column. */
const smallLayers = (layers: number) =>
  prepared(`generated-67M-${layers}`, (folder) => {
    const config = { hidden_size: 2048, intermediate_size: 8192, num_attention_heads: 16, num_key_value_heads: 16 };
    writeLlama(folder, { config: { ...config, num_hidden_layers: layers }, dtype: 'BF16' });
    const int = (value: number) => new Uint8Array(Int32Array.of(value).buffer);
    const roles = ['attn_q', 'attn_k', 'attn_v', 'attn_output', 'ffn_gate', 'ffn_up', 'ffn_down'];
    const names = range(layers).flatMap((layer) => roles.map((role) => Buffer.from(`blk.${layer}.${role}.weight`)));
    const entries = names.map((name) => {
      const ones = new Float32Array(name.includes('ffn_down') ? config.intermediate_size : config.hidden_size).fill(1);
      return [int(name.length), name, int(1), int(ones.length), new Uint8Array(ones.buffer)];
    });
    fs.writeFileSync(join(folder, 'imatrix.dat'), Buffer.concat([int(entries.length), ...entries.flat()]));
  });

async function digestOf(path: string): Promise<string> {
  const hash = createHash('sha256');
  for await (const part of fs.createReadStream(path, { highWaterMark: MiB })) hash.update(part);
  return hash.digest('hex');
}

/** A fleet of no workers is one thread without a queue. Fleets take turns, so that the machine's drift hits all alike. */
async function measureJob(target: string, source: string, flags: string[], fleets: number[]): Promise<void> {
  using folder = fs.mkdtempDisposableSync(join(WORK, 'queue-'));
  await using valkey = await startValkey();
  const redis = new Redis(valkey.url);
  using _ = { [Symbol.dispose]: () => redis.disconnect() };
  const fact = async (field: string) => Number(new RegExp(`^${field}:(.*)`, 'm').exec(await redis.info())?.[1]);
  const serverBusy = async () => (await fact('used_cpu_user')) + (await fact('used_cpu_sys'));
  const output = join(folder.path, 'out.gguf');
  const job = ['quantize', source, '--to', target, ...flags, '-o', output, '--threads', '1'];
  const plan = await timed([...job, '--dry-run']);
  const { weights = 0, bytes = 0 } = plan.result.outputs[0] ?? {};

  const runs: { workers: number; seconds: number; busy: number; server: number }[] = [];
  let expected: string | undefined;
  for (const workers of range(ROUNDS).flatMap(() => fleets)) {
    const starting = range(workers).map(() => startWorker(valkey.url, source, { TMPDIR: folder.path }));
    await using fleet = new AsyncDisposableStack();
    for (const worker of await Promise.all(starting)) fleet.adopt(worker, async ({ stop }) => void (await stop()));
    run('sh', ['-c', 'cat "$0"/* > /dev/null; sync', source]);
    const before = await serverBusy();
    const times = await timed(workers > 0 ? [...job, '--queue', valkey.url] : job);
    runs.push({ workers, ...times, server: (await serverBusy()) - before });
    const digest = await digestOf(output);
    expected ??= digest;
    assert.equal(digest, expected);
    fs.rmSync(output);
  }

  const runsOf = (count: number) => runs.filter(({ workers }) => workers === count);
  const mean = (count: number, field: 'seconds' | 'busy' | 'server') =>
    sum(runsOf(count), (entry) => entry[field]) / ROUNDS;
  const rate = (seconds: number) => `${(weights / seconds / 1e6).toFixed(1)}M weights/s`;
  const row = table(target, 'seconds', 'rate');
  for (const count of fleets) {
    const all = runsOf(count).map(({ seconds }) => seconds.toFixed(2));
    row(count ? `one-thread workers: ${count}` : 'one thread, no queue', all.join(', '), rate(mean(count, 'seconds')));
  }
  console.log(
    `\n${(weights / 1e6).toFixed(0)}M weights became ${(bytes / 1e6).toFixed(0)} MB, the same in every run. ` +
      `Two workers are ${(mean(1, 'seconds') / mean(2, 'seconds')).toFixed(2)} times as fast as one.\n` +
      `A full core would carry ${rate(mean(1, 'busy') - plan.busy)} for the job's main thread after planning, and ` +
      `${rate(mean(1, 'server'))} for the server, whose memory peaked at ` +
      `${((await fact('used_memory_peak')) / MiB).toFixed(0)} MiB.`,
  );
}

/** Times one worker against two, and gives the rates that limit a larger fleet. `size` multiplies the layers. */
export async function measureQueue(size: number): Promise<void> {
  // Q4_K's bytes cost about as much to carry as to make. IQ3_S takes far longer to make.
  await measureJob('q4_k_m', generatedLayers('8B', 2 * size), [], [0, 1, 2]);
  const small = smallLayers(size);
  await measureJob('iq3_s', small, ['--imatrix', join(small, 'imatrix.dat')], [1, 2]);
}
