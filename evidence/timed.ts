import assert from 'node:assert/strict';
import type { QuantizeResult } from '../src/index.ts';
import { startCli } from '../test/support/cli.ts';

const REPORT_CPU =
  '--import=data:text/javascript,process.on(%22exit%22,()=>console.error(JSON.stringify(process.threadCpuUsage())))';

/** Starts a job. `busy` is the time that its main thread worked: it has only one, however many cores there are. */
export function startTimed(args: string[], env: NodeJS.ProcessEnv = {}) {
  const start = performance.now();
  const { child, done } = startCli([...args, '--json'], { env: { ...env, NODE_OPTIONS: REPORT_CPU } });
  const measured = done.then(({ status, stdout, stderr }) => {
    const seconds = (performance.now() - start) / 1000;
    assert.equal(status, 0, stderr);
    const { user, system } = JSON.parse(stderr.trimEnd().split('\n').at(-1) ?? '');
    return { seconds, busy: (user + system) / 1e6, result: JSON.parse(stdout) as QuantizeResult };
  });
  return { child, done: measured };
}

export const timed = (...call: Parameters<typeof startTimed>) => startTimed(...call).done;
