import type { Command } from 'commander';
import type { QuantizeOptions } from '../operations/quantize-options.ts';
import { PRESETS } from '../targets/gguf/presets.ts';

type Flags = Omit<QuantizeOptions, 'source'> & { json?: boolean };

/** The work is imported only now, so that --help does not wait for it. */
async function run(source: string, { json = false, ...flags }: Flags): Promise<void> {
  const [{ quantize }, { runCommand }, { startProgress }, { describePlan, describeResult }] = await Promise.all([
    import('../operations/quantize.ts'),
    import('./run-command.ts'),
    import('./progress.ts'),
    import('./quantize-text.ts'),
  ]);
  await runCommand(
    json,
    async (signal) => {
      using progress = await startProgress();
      return await quantize({
        ...flags,
        source,
        signal,
        onEvent(event) {
          if (event.type === 'progress') progress.update(event);
          else if (event.type === 'notice') progress.say(`note: ${event.message}`);
          else if (!flags.dryRun) progress.say(describePlan(event.plan));
        },
      });
    },
    describeResult,
  );
}

export function addQuantizeCommand(program: Command): void {
  program
    .command('quantize')
    .alias('convert')
    .description('write a model as GGUF; run the same command again to resume')
    .argument('<source>', 'a folder, a safetensors or GGUF file, or a Hub id: owner/name[@revision][:file]')
    .requiredOption(
      '--to <targets>',
      `one or more, with commas, of: ${PRESETS.map(({ name }) => name.toLowerCase()).join(', ')}`,
    )
    .option('-o, --output <path>', 'the file, or a folder for it (default: the current folder)')
    .option('--imatrix <file>', "llama.cpp's importance matrix, as GGUF or .dat")
    .option('--max-shard-size <size>', 'split the output into files of at most this size, such as 5GB')
    .option('--memory <size>', 'use no more memory than this, such as 512MiB')
    .option('--threads <count>', 'threads to encode with (default: one for each core)', Number)
    .option('--pre-tokenizer <name>', "llama.cpp's name for splitting rules that are not recognised")
    .option('--allow-requantize', 'accept a source that is already quantized')
    .option('--strict', 'refuse to fall back to a larger type where a width does not suit the preset')
    .option('--dry-run', "show each tensor's type and the exact size, and write nothing")
    .option('--force', 'replace outputs that exist')
    .option('--json', 'print the result as one JSON document')
    .action(run);
}
