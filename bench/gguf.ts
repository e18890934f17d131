import { rmSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { CONVERTER, llama, PYTHON, run } from '../test/peers/peers.ts';
import { asBf16, bitpress, copySeconds, prepared, table, typicalSeconds } from './work.ts';

const PRESETS = ['Q2_K', 'Q4_K_M', 'Q5_K_M', 'Q3_K_S', 'Q6_K', 'Q4_0', 'Q4_1', 'Q5_0', 'Q5_1', 'Q8_0'];
const FLOATS = ['BF16', 'F16', 'F32'];
/** Each i-quant, and a preset that has it as its base. */
const I_QUANTS = {
  IQ1_S: 'IQ1_S',
  IQ1_M: 'IQ1_M',
  IQ2_XXS: 'IQ2_XXS',
  IQ2_XS: 'IQ2_XS',
  IQ2_S: 'IQ2_M',
  IQ3_XXS: 'IQ3_XXS',
  IQ3_S: 'IQ3_S',
  IQ4_XS: 'IQ4_XS',
  IQ4_NL: 'IQ4_NL',
};
type Wanted = (target: string) => boolean;

/** A model as BF16 GGUF with an importance matrix, and the means to time both programs on it. */
function contest(model: string, threads: number) {
  const folder = dirname(model);
  const source = asBf16(model);
  // Any text will do, since the time does not depend on the importances.
  const imatrix = prepared(join(basename(folder), 'imatrix.gguf'), (path) =>
    llama('imatrix', '-m', source, '-f', 'package-lock.json', '--chunks', 1, '--no-ppl', '-o', path),
  );
  const [ourFile, theirFile] = [join(folder, 'ours.gguf'), join(folder, 'theirs.gguf')];
  return {
    imatrix,
    ourFile,
    theirFile,
    source,
    ours: (target: string, flags: string[] = [], from = source) =>
      typicalSeconds(source, ourFile, () =>
        bitpress('quantize', from, '--to', target, ...flags, '--threads', threads, '-o', ourFile),
      ),
    theirs: (target: string, flags: string[] = []) =>
      typicalSeconds(source, theirFile, () => llama('quantize', ...flags, source, theirFile, target, threads)),
    [Symbol.dispose]() {
      for (const path of [ourFile, theirFile]) rmSync(path, { force: true });
    },
  };
}

const cells = (theirs: number, ours: number) => [
  `${theirs.toFixed(1)} s`,
  `${ours.toFixed(2)} s`,
  (theirs / ours).toFixed(1),
];

export function benchGguf(model: string, threads: number, wanted: Wanted): void {
  using sides = contest(model, threads);
  const { ours, theirs, ourFile, theirFile } = sides;
  const row = table('preset', 'imatrix', 'llama-quantize', 'bitpress', 'times faster');
  for (const target of PRESETS.filter(wanted)) {
    for (const flags of target === 'Q8_0' ? [[]] : [[], ['--imatrix', sides.imatrix]])
      row(target, flags.length > 0 ? 'yes' : 'no', ...cells(theirs(target, flags), ours(target, flags)));
  }

  const floatRow = table('target', 'cp and sync of the output', 'bitpress', 'times as long');
  for (const target of FLOATS.filter(wanted)) {
    const mine = ours(target);
    const copy = copySeconds(ourFile, theirFile);
    floatRow(target, `${copy.toFixed(2)} s`, `${mine.toFixed(2)} s`, (mine / copy).toFixed(2));
  }

  if (!wanted('safetensors')) return;
  const converting = typicalSeconds(join(model, 'model.safetensors'), theirFile, () =>
    run(PYTHON, [join(CONVERTER, 'convert_hf_to_gguf.py'), model, '--outtype', 'bf16', '--outfile', theirFile]),
  );
  const stepsRow = table('job', 'convert_hf_to_gguf.py and llama-quantize', 'bitpress', 'times faster');
  stepsRow('safetensors to Q4_K_M', ...cells(converting + theirs('Q4_K_M'), ours('Q4_K_M', [], model)));
}

/** Every matrix in the one type, and the embedding copied, so that each ratio is that type's own. */
export function benchIQuants(model: string, threads: number, wanted: Wanted): void {
  using sides = contest(model, threads);
  const flags = ['--imatrix', sides.imatrix, '--pure', '--token-embedding-type', 'bf16'];
  const row = table('type', 'llama-quantize', 'bitpress', 'times faster');
  for (const [type, preset] of Object.entries(I_QUANTS))
    if (wanted(type)) row(type, ...cells(sides.theirs(preset, flags), sides.ours(preset, flags)));
}
