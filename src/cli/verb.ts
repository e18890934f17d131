// What all commands share. Their work is imported only when one runs, so that --help does not wait for it.
import { type Command, InvalidArgumentError } from 'commander';
import type { Verb } from './run-command.ts';

export const SOURCE = 'a folder, a safetensors, PyTorch or GGUF file, or a Hub id: owner/name[@revision][:file]';

export function number(text: string): number {
  if (text.trim() === '' || Number.isNaN(Number(text))) throw new InvalidArgumentError('It must be a number.');
  return Number(text);
}

export const append = (text: string, earlier: string[] = []) => [...earlier, text];

export function withLimits(command: Command): Command {
  return command
    .option('--memory <size>', 'use no more memory than this, such as 512MiB')
    .option('--threads <count>', 'threads to work with (default: one for each core)', number);
}

export function withForward(command: Command, usualChunks: string): Command {
  return command
    .option('--chunks <count>', `how many chunks of the text to run (default: ${usualChunks})`, number)
    .option('--context <tokens>', 'the length of a chunk (default: 512)', number)
    .option('--device <name>', 'auto, cpu or gpu (default: auto, a hardware GPU if there is one)');
}

export function withNaming(command: Command): Command {
  return command
    .option('--family <name>', "llama.cpp's name for an architecture whose class is not recognised")
    .option('--drop-tensors <pattern>', 'leave out checkpoint tensors whose names match')
    .option('--pre-tokenizer <name>', "llama.cpp's name for splitting rules that are not recognised");
}

/** Gives a command its action. Its arguments and flags become the library's options, under their own names. */
export function runs<Options, Result>(command: Command, load: () => Promise<Verb<Options, Result>>): void {
  command.option('--json', 'print the result as one JSON document').action(async () => {
    const { json = false, ...flags } = command.opts();
    const named = command.registeredArguments.map((argument, at) => [argument.name(), command.processedArgs[at]]);
    const [{ runCommand }, verb] = await Promise.all([import('./run-command.ts'), load()]);
    await runCommand(verb, { ...flags, ...Object.fromEntries(named) }, json);
  });
}
