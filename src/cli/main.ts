#!/usr/bin/env node
import { Command, CommanderError } from 'commander';
import { VERSION } from '../runtime/version.ts';
import { addCheckingCommands } from './commands/checking.ts';
import { addCopyingCommands } from './commands/copying.ts';
import { addPushCommand } from './commands/push.ts';
import { addQuantizeCommand } from './commands/quantize.ts';
import { addRunningCommands } from './commands/running.ts';
import { addWorkerCommand } from './commands/worker.ts';
import { printable } from './printable.ts';

const WRONG_CALL = 2;

// A reader that stops early, such as head, is no fault.
process.stdout.on('error', (error: NodeJS.ErrnoException) => {
  if (error.code !== 'EPIPE') throw error;
});

const program = new Command('bitpress')
  .description('Turn a model checkpoint into a smaller one that works.')
  .version(VERSION)
  .configureOutput({ outputError: (message, write) => write(printable(message)) })
  .exitOverride();
for (const add of [
  addQuantizeCommand,
  addRunningCommands,
  addCheckingCommands,
  addCopyingCommands,
  addPushCommand,
  addWorkerCommand,
])
  add(program);

try {
  await program.parseAsync();
} catch (error) {
  if (!(error instanceof CommanderError)) throw error;
  process.exitCode = error.exitCode === 0 ? 0 : WRONG_CALL;
  if (error.exitCode !== 0 && process.argv.includes('--json')) {
    console.log(JSON.stringify({ error: { kind: 'usage', message: error.message } }));
  }
}
