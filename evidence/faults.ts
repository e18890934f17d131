// Seeded faults. Each job must end with the bytes of an unbroken run, or with a clear error.
import assert from 'node:assert/strict';
import { hash } from 'node:crypto';
import * as fs from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { table, WORK } from '../bench/work.ts';
import { run } from '../test/peers/peers.ts';
import { runCli, startCli } from '../test/support/cli.ts';
import { MIDSIZE, writeLlama } from '../test/support/models.ts';
import { startValkey, startWorker } from '../test/support/queue-server.ts';
import { filesIn, type Mischief, REPO, rangeHeaders, startRangeHub } from './range-hub.ts';

const SHARDS = ['--max-shard-size', '5MB'];
const JOBS = {
  gguf: { kills: 35, config: MIDSIZE, flags: ['--to', 'q4_k_m,q8_0', ...SHARDS] },
  sdnq: { kills: 35, config: MIDSIZE, flags: ['--to', 'sdnq:uint4,sdnq:int8', ...SHARDS] },
  calibrated: {
    kills: 30,
    config: { num_hidden_layers: 3 },
    flags: ['--to', 'q4_k_m', '--calibrate', '--chunks', '4', '--context', '64', '--device', 'cpu'],
  },
};
const KILLS_IN_A_ROW = 5;
const QUEUE_VICTIMS = ['worker', 'job', 'server'] as const;
const QUEUE_KILLS_EACH = 2;

/** Evenly spread between 0 and 1, and the same in every run. */
function seeded(seed: string): () => number {
  let count = 0;
  return () => hash('sha256', `${seed} ${count++}`, 'buffer').readUInt32LE() / 2 ** 32;
}

/** The digest of every file that has its real name. */
function contents(folder: string): Record<string, string> {
  const names = fs.globSync('**/*.*', { cwd: folder }).filter((name) => fs.statSync(join(folder, name)).isFile());
  return Object.fromEntries(names.map((name) => [name, hash('sha256', fs.readFileSync(join(folder, name)))]));
}

const hiddenIn = (folder: string) => fs.globSync('**/.bitpress*', { cwd: folder });

/** A job on a small generated model, and what an unbroken run of it gives. */
class Subject {
  readonly name: string;
  readonly root: string;
  readonly source: string;
  readonly output: string;
  readonly #flags: string[];
  #expected: Record<string, string> = {};
  /** How long an unbroken run goes on after it has begun to write. */
  #workMs = 0;

  constructor(name: string, root: string, { config, flags }: { config: object; flags: string[] }) {
    [this.name, this.root, this.#flags] = [name, root, flags];
    // Named as the Hub's repo is, so that both give the same files.
    [this.source, this.output] = [join(root, 'model'), join(root, 'out')];
    writeLlama(this.source, { config, dtype: 'BF16', shards: 3 });
    fs.mkdirSync(this.output);
  }

  /** --force, because a kill may come after the job's last step. */
  command = (source = this.source, output = this.output) =>
    ['quantize', source, '-o', `${output}/`, '--threads', '1', '--force'].concat(this.#flags);

  /** Starts the job, and returns once it has planned, so that no fault is wasted on Node's start. */
  async start(...more: string[]) {
    const job = startCli([...this.command(), ...more]);
    const timeBefore = Date.now();
    const hasBegun = () =>
      fs
        .globSync('**/.bitpress*/**', { cwd: this.output })
        .some((name) => (fs.statSync(join(this.output, name), { throwIfNoEntry: false })?.mtimeMs ?? 0) > timeBefore);
    while (job.child.exitCode === null && !hasBegun()) await sleep(10);
    return job;
  }

  async learn(): Promise<void> {
    const { done } = await this.start();
    const start = performance.now();
    const { status, stderr } = await done;
    assert.equal(status, 0, stderr);
    this.#workMs = performance.now() - start;
    this.#expected = contents(this.output);
    assert.notDeepEqual(this.#expected, {});
    this.#clear(this.output);
  }

  waitShare = (share: number) => sleep(share * this.#workMs);

  /** Whatever has a real name must be right, at every moment. */
  checkPartial(output = this.output): void {
    for (const [name, digest] of Object.entries(contents(output))) assert.equal(digest, this.#expected[name], name);
  }

  checkFinished({ status, stderr }: { status: number | null; stderr: string }, output = this.output): void {
    assert.equal(status, 0, stderr);
    assert.deepEqual([contents(output), hiddenIn(output)], [this.#expected, []]);
    this.#clear(output);
  }

  #clear(output: string): void {
    for (const name of fs.readdirSync(output)) fs.rmSync(join(output, name), { recursive: true });
  }
}

/** A kill counts only if the job was still running. */
async function killRepeatedly(subject: Subject, kills: number): Promise<string> {
  const random = seeded(`kills ${subject.name}`);
  let [killed, finished, resumed] = [0, 0, 0];
  for (let inARow = 0; killed < kills || inARow > 0;) {
    const { child, done } = await subject.start();
    if (inARow < KILLS_IN_A_ROW && killed < kills) {
      await Promise.race([subject.waitShare(random()), done]);
      child.kill(random() < 0.2 ? 'SIGINT' : 'SIGKILL');
    }
    const end = await done;
    if (end.stderr.includes('Resuming')) resumed++;
    if (end.status === null || end.status === 130) {
      subject.checkPartial();
      [killed, inARow] = [killed + 1, inARow + 1];
    } else {
      subject.checkFinished(end);
      [finished, inARow] = [finished + 1, 0];
    }
  }
  return `${resumed} runs resumed; all ${finished} finished jobs have the right bytes`;
}

async function killInQueue(subject: Subject): Promise<string> {
  const random = seeded(`queue ${subject.name}`);
  await using valkey = await startValkey();
  await using workers = new AsyncDisposableStack();
  const newWorker = async () => workers.use(await startWorker(valkey.url, subject.root));
  let worker = await newWorker();
  for (const victim of QUEUE_VICTIMS) {
    for (let killed = 0; killed < QUEUE_KILLS_EACH;) {
      const job = await subject.start('--queue', valkey.url);
      await subject.waitShare(random());
      if (job.child.exitCode === null) killed++;
      if (victim === 'worker') {
        await worker.stop('SIGKILL');
        worker = await newWorker();
      } else if (victim === 'server') {
        await valkey.kill();
        await valkey.start();
      } else {
        job.child.kill('SIGKILL');
        await job.done;
        subject.checkPartial();
        job.done = runCli([...subject.command(), '--queue', valkey.url]);
      }
      subject.checkFinished(await job.done);
    }
  }
  return 'the right bytes';
}

/** Fills a small file system under the running job. Mounting it needs root on Linux. */
async function fillTheDisk(subject: Subject): Promise<string> {
  if (process.platform !== 'linux' || process.getuid?.() !== 0) return 'skipped, because it needs root on Linux';
  run('mount', ['-t', 'tmpfs', '-o', 'size=100m', 'tmpfs', subject.output]);
  try {
    const { child, done } = await subject.start();
    await subject.waitShare(0.3);
    child.kill('SIGSTOP');
    const filler = join(subject.output, 'filler');
    try {
      assert.throws(() => fs.writeFileSync(filler, Buffer.alloc(128e6)), { code: 'ENOSPC' });
    } finally {
      child.kill('SIGCONT');
    }
    const { status, stderr } = await done;
    assert.match(`${status} ${stderr}`, /^1 .*error: .*Free some space/s);
    subject.checkPartial();
    fs.rmSync(filler);
    subject.checkFinished(await runCli(subject.command()));
    return 'a clear error; with room again, the right bytes';
  } finally {
    run('umount', [subject.output]);
  }
}

const MISCHIEFS: Record<string, (...request: Parameters<Mischief>) => unknown> = {
  cuts(response, file, start, end) {
    response.writeHead(206, rangeHeaders(file, start, end));
    response.write(Buffer.concat([...file.range(start, (start + end) >>> 1)]), () => response.destroy());
  },
  stalls: (response, file, start, end) => response.writeHead(206, rangeHeaders(file, start, end)).flushHeaders(),
  'ignores ranges': (response, file) => response.writeHead(200).end(Buffer.concat([...file.range(0, file.size)])),
  'answers 429': (response) => response.writeHead(429, { 'retry-after': '1' }).end(),
};

/** `share` of the requests go wrong. If all do, the job gives up after its two minutes of back-off. */
async function withBadHub(subject: Subject, kind: string, share: number): Promise<string> {
  const random = seeded(`${kind} ${subject.name}`);
  let faults = 0;
  using hub = await startRangeHub(filesIn(subject.source), true, (...request) => {
    if (random() >= share) return false;
    faults++;
    MISCHIEFS[kind]?.(...request);
    return true;
  });
  using output = fs.mkdtempDisposableSync(join(subject.root, 'hub-'));
  const env = { ...hub.env(join(subject.root, 'no-cache')), HF_HUB_DOWNLOAD_TIMEOUT: '2' };
  const end = await runCli(subject.command(REPO, output.path), { env });
  assert(faults > 0);
  if (share < 1) {
    subject.checkFinished(end, output.path);
    return `the right bytes, after ${faults} bad replies`;
  }
  assert.match(`${end.status} ${end.stderr}`, /^1 .*error: Could not fetch [^\n]*run the same command again.\n$/s);
  assert.deepEqual(contents(output.path), {});
  return 'a clear error, and no file';
}

/** `only` names some of the jobs. */
export async function runFaults(only: string[] = Object.keys(JOBS)): Promise<void> {
  fs.mkdirSync(WORK, { recursive: true });
  using folder = fs.mkdtempDisposableSync(join(WORK, 'faults-'));
  const row = table('job', 'fault', 'outcome');
  for (const [name, job] of Object.entries(JOBS).filter(([name]) => only.includes(name))) {
    const subject = new Subject(name, join(folder.path, name), job);
    await subject.learn();
    row(name, `${job.kills} kills`, await killRepeatedly(subject, job.kills));
    row(name, `${QUEUE_KILLS_EACH} kills each of the queue's ${QUEUE_VICTIMS.join(', ')}`, await killInQueue(subject));
    row(name, 'a full disk', await fillTheDisk(subject));
    const kinds = Object.keys(MISCHIEFS);
    for (const kind of kinds) row(name, `a Hub that often ${kind}`, await withBadHub(subject, kind, 0.4));
    // Such a job never gets as far as its target, so one is enough.
    if (name !== 'gguf') continue;
    const outcomes = await Promise.all(kinds.map((kind) => withBadHub(subject, kind, 1)));
    for (const [at, kind] of kinds.entries()) row(name, `a Hub that always ${kind}`, outcomes[at] as string);
  }
}
