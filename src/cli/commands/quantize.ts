import type { Command } from 'commander';
import { PRESETS } from '../../targets/gguf/presets.ts';
import { append, number, runs, SOURCE, withForward, withLimits, withNaming } from '../verb.ts';

/** A value is JSON, or else plain text. A field alone is true. */
function addSetting(text: string, settings: Record<string, unknown> = {}): Record<string, unknown> {
  const [, field = '', value = 'true'] = /^([^=]*)(?:=(.*))?$/s.exec(text) ?? [];
  try {
    return { ...settings, [field]: JSON.parse(value.replace(/^(True|False)$/, (word) => word.toLowerCase())) };
  } catch {
    return { ...settings, [field]: value };
  }
}

export function addQuantizeCommand(program: Command): void {
  const command = program
    .command('quantize')
    .alias('convert')
    .description('write a model as GGUF, SDNQ, QuIP# or plain safetensors; run the same command again to resume')
    .argument('<source>', SOURCE)
    .requiredOption(
      '--to <targets>',
      `one or more, with commas, of: ${PRESETS.map(({ name }) => name.toLowerCase()).join(', ')}, copy, gguf or sdnq (with --size or --bpw), sdnq:TYPE (uint4, int8, …), quip:2, quip:3, quip:4, hf:bf16, hf:f16, hf:f32`,
    )
    .option('-o, --output <path>', 'the file or folder to write (default: the current folder)')
    .option(
      '--size <sizes>',
      "choose each tensor's type for the best model of this size, such as 4.2GB; several with commas",
    )
    .option('--bpw <bits>', 'the same, in bits for each weight')
    .option('--config <file>', 'replay a recipe: the types that --size saved, or an SDNQ quantization_config')
    .option('--lora <adapter>', 'merge this PEFT adapter, a folder or a Hub id, on the way')
    .option('--max-shard-size <size>', 'split the output into files of at most this size, such as 5GB')
    .option('--dry-run', "show each tensor's type and the exact size, and write nothing")
    .option('--report <file>', 'write an HTML page of the types and errors')
    .option('--force', 'replace outputs that exist')
    .option('--queue <url>', 'have workers encode the tiles, through this Redis or Valkey server')
    .option('--push <repo>', 'verify the result and upload it to this Hub repo')
    .option('--public', 'make a new repo public');
  runs(withLimits(command), async () => ({
    run: (await import('../../operations/quantize.ts')).quantize,
    ...(await import('../text/quantize.ts')),
  }));
  command
    .optionsGroup('For calibration:')
    .option('--calibrate [text]', 'round with error feedback, learnt from a text, saved Hessians, or the built-in text')
    .option('--damping <share>', "add this share of each Hessian's diagonal (default: chosen for each matrix)", number);
  withForward(command, '64');
  withNaming(command.optionsGroup('For GGUF:'))
    .option('--imatrix <file>', "llama.cpp's importance matrix, as GGUF or .dat")
    .option('--no-mmproj', "leave out a vision model's projector file")
    .option('--allow-requantize', 'accept a GGUF source that is already quantized')
    .option('--strict', 'refuse to fall back to a larger type where a width does not suit the preset')
    .option('--pure', "give every matrix the preset's base type")
    .option(
      '--tensor-type <pattern=type>',
      'the type of tensors whose names match, as in attn_q=q8_0; repeatable',
      append,
    )
    .option('--tensor-type-file <file>', 'more of those, with white space between them')
    .option('--output-tensor-type <type>', 'the type of the output head')
    .option('--token-embedding-type <type>', 'the type of the token embedding')
    .option('--leave-output-tensor', "leave output.weight in the source's type")
    .option('--include-weights <name>', 'use the importance matrix only for such tensors; repeatable', append)
    .option('--exclude-weights <name>', 'do not use it for such tensors; repeatable', append)
    .option('--override-kv <key=type:value>', 'set metadata, as an int, float, bool or str; repeatable', append)
    .option('--prune-layers <list>', 'leave out these layers, as in 20,21', (list) => list.split(',').map(number))
    .option('--keep-split', "keep a split GGUF source's parts")
    .option(
      '--fold-scales',
      'move scales between tensors so that they round better; LoRAs for the original no longer fit',
    )
    .optionsGroup('For QuIP#:')
    .option('--tune <sweeps>', 'sweeps over the codes after the first rounding (default: 8)', number)
    .option('--rescale', "stretch each column by its input's size before rotating")
    .optionsGroup('For SDNQ:')
    .option(
      '--group-size <count>',
      "inputs that share a scale; -1 for a row, -2 for a tensor (default: sdnq's)",
      number,
    )
    .option('--svd-rank <rank>', 'keep a low-rank part in floats and quantize the rest', number)
    .option('--dynamic [threshold]', "widen each module's type until its loss is within the threshold", number)
    .option(
      '--sdnq <field=value>',
      'set any quantization_config field, as in use_hadamard=true; repeatable',
      addSetting,
    );
}
