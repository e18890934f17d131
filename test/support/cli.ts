import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { text } from 'node:stream/consumers';
import { fileURLToPath } from 'node:url';

export const CLI = fileURLToPath(new URL('../../dist/cli/main.js', import.meta.url));

/** Starts the built command line. It does not block, so that a server in this process can answer it. */
export function startCli(args: string[], options: { cwd?: string; env?: NodeJS.ProcessEnv } = {}) {
  const child = spawn(process.execPath, [CLI, ...args], { ...options, env: { ...process.env, ...options.env } });
  const finished = Promise.all([text(child.stdout), text(child.stderr), once(child, 'close')]);
  return {
    child,
    done: finished.then(([stdout, stderr, [status]]) => ({ stdout, stderr, status: status as number | null })),
  };
}

export const runCli = (...call: Parameters<typeof startCli>) => startCli(...call).done;
