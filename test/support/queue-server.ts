// A Valkey server on the loopback interface that keeps nothing on disk, and workers for it.
import { type ChildProcess, spawn } from 'node:child_process';
import { once } from 'node:events';
import { type AddressInfo, createServer } from 'node:net';
import type { Readable } from 'node:stream';
import { VALKEY } from '../peers/peers.ts';
import { CLI } from './cli.ts';

export const PASSWORD = 'open/sesame';

/** Resolves once a process has printed `pattern`. */
export function printed(child: ChildProcess, pattern: RegExp, stream = child.stderr as Readable): Promise<void> {
  let seen = '';
  return new Promise((resolve, reject) => {
    stream.on('data', (data) => {
      seen += data;
      if (pattern.test(seen)) resolve();
    });
    child.on('close', () => reject(new Error(`It ended without printing ${pattern}:\n${seen}`)));
  });
}

async function freePort(): Promise<number> {
  await using server = createServer().listen(0, '127.0.0.1');
  await once(server, 'listening');
  return (server.address() as AddressInfo).port;
}

export async function startValkey() {
  const port = await freePort();
  let child: ChildProcess;
  const server = {
    url: `redis://:${encodeURIComponent(PASSWORD)}@127.0.0.1:${port}`,
    /** Starts it empty, on the same port. */
    async start() {
      child = spawn(VALKEY, ['--bind', '127.0.0.1', '--port', `${port}`, '--save', '', '--requirepass', PASSWORD]);
      await printed(child, /Ready to accept/, child.stdout as Readable);
    },
    async kill() {
      if (child.kill('SIGKILL')) await once(child, 'close');
    },
    [Symbol.asyncDispose]: () => server.kill(),
  };
  await server.start();
  return server;
}

/** A one-thread worker process. Its temporary files go in `root`, so that a killed one leaves nothing elsewhere. */
export async function startWorker(url: string, root: string, env: NodeJS.ProcessEnv = {}, program = CLI) {
  const args = ['worker', '--queue', url, '--root', root, '--threads', '1', '--json'];
  const child = spawn(process.execPath, [program, ...args], { env: { ...process.env, TMPDIR: root, ...env } });
  const output = { stdout: '', stderr: '' };
  for (const name of ['stdout', 'stderr'] as const) child[name].on('data', (data) => (output[name] += data));
  const done = once(child, 'close').then(([status]) => ({ ...output, status: status as number | null }));
  await printed(child, /Taking tiles/);
  const stop = (signal: NodeJS.Signals = 'SIGTERM') => {
    child.kill(signal);
    return done;
  };
  return { child, stop, [Symbol.asyncDispose]: async () => void (await stop('SIGKILL')) };
}
