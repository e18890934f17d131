import type { Command } from 'commander';
import { number, runs } from '../verb.ts';

export function addWorkerCommand(program: Command): void {
  const command = program
    .command('worker')
    .description('encode tiles for jobs that are run with --queue, until stopped')
    .requiredOption('--queue <url>', 'a Redis or Valkey server: redis://[user:password@]host[:port][/database]')
    .option('--root <folder>', 'jobs can have it read files below this folder only (default: the current folder)')
    .option('--threads <count>', 'threads to work with (default: one for each core)', number);
  runs(command, async () => ({
    run: (await import('../../operations/worker.ts')).worker,
    describe: ({ tiles, weights }) => `Encoded ${tiles} tiles, ${(weights / 1e6).toFixed(1)}M weights in all.`,
  }));
}
