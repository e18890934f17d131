import assert from 'node:assert/strict';
import { hash } from 'node:crypto';
import * as fs from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { bitpress, seconds, WORK } from '../bench/work.ts';
import { download, run } from '../test/peers/peers.ts';
import { runCli, startCli } from '../test/support/cli.ts';
import { randomValues } from '../test/support/models.ts';

const KILLS = 20;

function contents(folder: string): Record<string, string> {
  const names = fs.globSync('*.gguf', { cwd: folder });
  return Object.fromEntries(names.map((name) => [name, hash('sha256', fs.readFileSync(join(folder, name)))]));
}

/** Kills the job at seeded moments. Whatever has a real name must be right, at every moment. */
async function killRepeatedly(
  job: string[],
  output: string,
  expected: Record<string, string>,
  duration: number,
): Promise<void> {
  let [finished, resumed] = [0, 0];
  const complete = async () => {
    const { status, stderr } = await runCli([...job, '-o', output, '--force']);
    assert.equal(status, 0, stderr);
    assert.deepEqual([contents(output), fs.globSync('.bitpress-*', { cwd: output })], [expected, []]);
    fs.rmSync(output, { recursive: true });
    finished++;
  };
  for (const [kill, moment] of randomValues(KILLS, 7, 1).entries()) {
    const { child, done } = startCli([...job, '-o', output, '--force']);
    await sleep((Math.abs(moment * 1000) % 1) * duration * 1000);
    child.kill(kill % 4 === 0 ? 'SIGINT' : 'SIGKILL');
    if ((await done).stderr.includes('Resuming')) resumed++;
    if (fs.existsSync(output))
      for (const [name, digest] of Object.entries(contents(output))) assert.equal(digest, expected[name]);
    if (kill % 4 === 3) await complete();
  }
  console.log(
    `${KILLS} kills, ${resumed} of them of a resumed run: all ${finished} finished jobs have the bytes of an unbroken one.`,
  );
}

/** Fills a small file system after the job's check of free space. Mounting it needs root on Linux. */
async function fillTheDisk(job: string[], output: string, expected: Record<string, string>): Promise<void> {
  if (process.platform !== 'linux' || process.getuid?.() !== 0)
    return console.log('Full disk: skipped, because it needs root on Linux.');
  fs.mkdirSync(output);
  run('mount', ['-t', 'tmpfs', '-o', 'size=400m', 'tmpfs', output]);
  try {
    const { done } = startCli([...job, '-o', output]);
    while (fs.globSync('.bitpress-*/0.part', { cwd: output }).length === 0) await sleep(5);
    fs.writeFileSync(join(output, 'filler'), Buffer.alloc(250e6));
    assert.match((await done).stderr, /The disk is full/);
    fs.rmSync(join(output, 'filler'));
    assert.equal((await runCli([...job, '-o', output])).status, 0);
    assert.deepEqual(contents(output), expected);
    console.log('Full disk: a clear error, then the same command gave the bytes of an unbroken run.');
  } finally {
    run('umount', [output]);
  }
}

export async function runFaults(): Promise<void> {
  fs.mkdirSync(WORK, { recursive: true });
  using folder = fs.mkdtempDisposableSync(join(WORK, 'faults-'));
  const job = [
    'quantize',
    download('HuggingFaceTB/SmolLM2-135M-Instruct'),
    '--to',
    'q4_k_m,q8_0',
    '--max-shard-size',
    '60MB',
    '--threads',
    '1',
  ];
  const duration = seconds(() => bitpress(...job, '-o', join(folder.path, 'unbroken')));
  const expected = contents(join(folder.path, 'unbroken'));
  await killRepeatedly(job, join(folder.path, 'killed'), expected, duration);
  await fillTheDisk(job, join(folder.path, 'full'), expected);
}
