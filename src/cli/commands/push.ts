import type { Command } from 'commander';
import { runs, withLimits } from '../verb.ts';

export function addPushCommand(program: Command): void {
  const command = program
    .command('push')
    .description('verify a model and upload it to the Hub in one commit; run the same command again to resume')
    .argument('<source>', 'a model folder or a GGUF file')
    .argument('<repo>', 'owner/name')
    .option('--public', 'make a new repo public')
    .option('--against <original>', "compare it with the model that it was made from, for the card's errors");
  runs(withLimits(command), async () => ({
    run: (await import('../../operations/push.ts')).push,
    describe: (await import('../text/files.ts')).describePush,
  }));
}
