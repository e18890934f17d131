import type { Command } from 'commander';
import { runs, SOURCE, withForward, withLimits, withNaming } from '../verb.ts';

const TEXT = 'a .txt, .jsonl or .parquet file, or datasets/owner/name:file on the Hub';
const texts = () => import('../text/running.ts');

export function addRunningCommands(program: Command): void {
  const calibrate = program
    .command('calibrate')
    .description(
      'run a model over a text and save an importance matrix or Hessians; run the same command again to resume',
    )
    .argument('<source>', SOURCE)
    .requiredOption('-o, --output <path>', 'a .gguf file for an importance matrix, or a folder for Hessians')
    .option('--text <file>', `${TEXT} (default: the built-in text)`)
    .option('--force', 'replace an output that exists');
  runs(withLimits(withNaming(withForward(calibrate, '64'))), async () => ({
    run: (await import('../../operations/calibrate.ts')).calibrate,
    describe: (await texts()).describeCalibration,
  }));

  const evaluate = program
    .command('eval')
    .description("measure models' perplexity, and their KL divergence from an original")
    .argument('<source...>', SOURCE)
    .requiredOption('--text <file>', TEXT)
    .option('--against <original>', 'the model to measure KL divergence and top-1 agreement against')
    .option('--report <file>', "write an HTML page of each model's types and errors, and of size against KL")
    .option('--force', 'let the report replace a file that is not an earlier report');
  runs(withLimits(withNaming(withForward(evaluate, 'all'))), async () => ({
    run: (await import('../../operations/evaluate.ts')).evaluate,
    describe: (await texts()).describeEvaluation,
  }));
}
