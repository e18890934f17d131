import assert from 'node:assert/strict';
import { createHash } from 'node:crypto';
import * as fs from 'node:fs';
import { join } from 'node:path';
import { Redis } from 'ioredis';
import { generatedLayers } from '../bench/generated.ts';
import { median, table, WORK } from '../bench/work.ts';
import type { QuantizeResult } from '../src/index.ts';
import { MiB, range } from '../src/runtime/sizes.ts';
import { run } from '../test/peers/peers.ts';
import { runCli } from '../test/support/cli.ts';
import { startValkey, startWorker } from '../test/support/queue-server.ts';

const LAYERS = 4;
const ROUNDS = 3;
const REPORT_CPU =
  '--import=data:text/javascript,process.on(%22exit%22,()=>console.error(JSON.stringify(process.threadCpuUsage())))';

/** `busy` is the time that the main thread worked: a job has only one, however many cores its machine has. */
async function timed(args: string[]) {
  const start = performance.now();
  const { status, stdout, stderr } = await runCli([...args, '--json'], { env: { NODE_OPTIONS: REPORT_CPU } });
  const seconds = (performance.now() - start) / 1000;
  assert.equal(status, 0, stderr);
  const { user, system } = JSON.parse(stderr.trimEnd().split('\n').at(-1) ?? '');
  return { seconds, busy: (user + system) / 1e6, result: JSON.parse(stdout) as QuantizeResult };
}

async function digestOf(path: string): Promise<string> {
  const hash = createHash('sha256');
  for await (const part of fs.createReadStream(path, { highWaterMark: MiB })) hash.update(part);
  return hash.digest('hex');
}

/** Times one machine, one worker and two workers in turns, and gives the rates that limit a larger fleet. */
export async function measureQueue(): Promise<void> {
  const source = generatedLayers('8B', LAYERS);
  using folder = fs.mkdtempDisposableSync(join(WORK, 'queue-'));
  await using valkey = await startValkey();
  const redis = new Redis(valkey.url);
  using _ = { [Symbol.dispose]: () => redis.disconnect() };
  const fact = async (name: string) => Number(new RegExp(`^${name}:(.*)`, 'm').exec(await redis.info())?.[1]);
  const serverBusy = async () => (await fact('used_cpu_user')) + (await fact('used_cpu_sys'));
  const output = join(folder.path, 'out.gguf');
  const job = ['quantize', source, '--to', 'q4_k_m', '-o', output, '--threads', '1'];
  const plan = await timed([...job, '--dry-run']);
  const { weights = 0, bytes = 0 } = plan.result.outputs[0] ?? {};

  const runs = [];
  let expected: string | undefined;
  for (const workers of range(ROUNDS).flatMap(() => [0, 1, 2])) {
    await using fleet = new AsyncDisposableStack();
    for (const _ of range(workers)) fleet.use(await startWorker(valkey.url, source, { TMPDIR: folder.path }));
    run('sh', ['-c', 'cat "$0"/* > /dev/null; sync', source]);
    const before = await serverBusy();
    const times = await timed(workers > 0 ? [...job, '--queue', valkey.url] : job);
    runs.push({ workers, ...times, server: (await serverBusy()) - before });
    const digest = await digestOf(output);
    expected ??= digest;
    assert.equal(digest, expected);
    fs.rmSync(output);
    // A worker that is only killed would stay on the roster for a while, and widen the next run's window.
    await fleet.disposeAsync();
    await redis.flushall();
  }

  const groups = Map.groupBy(runs, ({ workers }) => workers);
  const typical = (workers: number, field: 'seconds' | 'busy' | 'server') =>
    median(groups.get(workers)?.map((entry) => entry[field]) ?? []);
  const rate = (seconds: number) => `${(weights / seconds / 1e6).toFixed(0)}M weights/s`;
  const row = table('run', 'median', 'all', 'rate');
  for (const [workers, label] of ['one thread, no queue', 'one worker', 'two workers'].entries()) {
    const all = groups.get(workers)?.map(({ seconds }) => seconds.toFixed(2));
    row(label, `${typical(workers, 'seconds').toFixed(2)} s`, all?.join(', ') ?? '', rate(typical(workers, 'seconds')));
  }
  console.log(
    `\n${(weights / 1e6).toFixed(0)}M weights became ${(bytes / 1e6).toFixed(0)} MB, the same in every run. ` +
      `Two workers are ${(typical(1, 'seconds') / typical(2, 'seconds')).toFixed(2)} times as fast as one.\n` +
      `A full core would carry ${rate(typical(2, 'busy') - plan.busy)} for the job's main thread after planning, and ` +
      `${rate(typical(2, 'server'))} for the server, whose memory peaked at ` +
      `${((await fact('used_memory_peak')) / MiB).toFixed(0)} MiB.`,
  );
}
