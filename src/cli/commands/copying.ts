import type { Command } from 'commander';
import type { CopyResult } from '../../operations/copying.ts';
import { append, runs, SOURCE, withLimits } from '../verb.ts';

const SHARD_SIZE = ['--max-shard-size <size>', 'write files of at most this size, such as 5GB'] as const;

export function addCopyingCommands(program: Command): void {
  const copies = (command: Command, load: () => Promise<(options: never) => Promise<CopyResult>>) => {
    command
      .requiredOption('-o, --output <path>', 'the file or folder to write')
      .option('--force', 'replace outputs that exist');
    runs(withLimits(command), async () => ({
      run: await load(),
      describe: (await import('../text/files.ts')).describeCopy,
    }));
  };
  const from = (name: string, description: string) =>
    program.command(name).description(description).argument('<source>', SOURCE);

  copies(
    from('extract', 'copy some tensors bit for bit, with a manifest')
      .requiredOption('--match <glob>', 'the tensors to take, as in "model.visual.*"; repeatable', append)
      .option(...SHARD_SIZE),
    async () => (await import('../../operations/extract.ts')).extract,
  );
  copies(
    program
      .command('graft')
      .description("put a donor's tensors into a base, such as a vision tower into a text-only model")
      .argument('<base>', SOURCE)
      .argument('<donor>', 'another, or what extract wrote')
      .option(
        '--match <glob>',
        "the donor's tensors to take (default: all of an extract, or a model's tower); repeatable",
        append,
      )
      .option(...SHARD_SIZE),
    async () => (await import('../../operations/graft.ts')).graft,
  );
  copies(
    from('split', 'write a model in several files').requiredOption(...SHARD_SIZE),
    async () => (await import('../../operations/split.ts')).split,
  );
  copies(
    from('merge', 'make one file of splits, shards or raw pieces'),
    async () => (await import('../../operations/merge.ts')).merge,
  );
  copies(
    from('edit', 'change metadata and tensor names, and no tensor bytes')
      .option(
        '--set <key=value>',
        'a GGUF key, a field of config.json, or chat_template; @FILE reads the value; repeatable',
        append,
      )
      .option('--delete <key>', 'remove a key; repeatable', append)
      .option('--rename <old=new>', 'rename a tensor, or all whose names start so; repeatable', append)
      .option(...SHARD_SIZE),
    async () => (await import('../../operations/edit.ts')).edit,
  );
}
