import type { Command } from 'commander';
import { append, runs, SOURCE, withLimits } from '../verb.ts';

const texts = () => import('../text/checks.ts');

export function addCheckingCommands(program: Command): void {
  const inspect = program
    .command('inspect')
    .description('show what a model is and holds, from its headers alone')
    .argument('<source>', SOURCE)
    .option('--tensors', 'list every tensor, with repeated layers not folded')
    .option('--match <glob>', 'list only such tensors, as in "model.visual.*"; repeatable', append)
    .option('--manifest', "print each tensor's shard, type, shape and offsets, as JSON");
  runs(inspect, async () => ({
    run: (await import('../../operations/inspect.ts')).inspect,
    ...(await import('../text/inspect.ts')),
  }));

  const verify = program
    .command('verify')
    .description('read a whole model and name its faults; exits with 1 if it has any')
    .argument('<source>', SOURCE)
    .option('--against <original>', 'compare every value with the model that it was made from');
  runs(withLimits(verify), async () => ({
    run: (await import('../../operations/verify.ts')).verify,
    describe: (await texts()).describeVerdict,
    hasFaults: ({ faults }) => faults.length > 0,
  }));

  const repair = program
    .command('repair')
    .description('mend the faults that need no lost data, and keep each file that is replaced')
    .argument('<source>', SOURCE)
    .option('-o, --output <path>', 'write a whole repaired copy here, and leave the source alone')
    .option('--push', 'for a Hub id: commit the files that change')
    .option('--force', 'replace an output that exists');
  runs(withLimits(repair), async () => ({
    run: (await import('../../operations/repair.ts')).repair,
    describe: (await texts()).describeRepair,
    hasFaults: ({ unmended }) => unmended.length > 0,
  }));

  const diff = program
    .command('diff')
    .description("show how two models' metadata, tensors and values differ, across formats")
    .argument('<a>', SOURCE)
    .argument('<b>', 'another');
  runs(withLimits(diff), async () => ({
    run: (await import('../../operations/diff.ts')).diff,
    describe: (await texts()).describeDiff,
  }));
}
