import { readFileSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { bitpress, prepared, table, WORK } from '../bench/work.ts';
import { PRESETS, presetNeedsImatrix } from '../src/targets/gguf/presets.ts';
import { llama, llamaTool, parseKl, run } from '../test/peers/peers.ts';

export interface QualitySettings {
  model: string;
  presets: string[] | undefined;
  calibrationText: string;
  evaluationText: string;
}

const CALIBRATION_CHUNKS = 12;
const EVALUATION_CHUNKS = 4;

/** A build for this very processor judges several times faster than the portable one. */
const PERPLEXITY = process.env.LLAMA_PERPLEXITY ?? llamaTool('perplexity');

/** KL divergence from the original, ours beside llama-quantize's. Theirs is kept for the next run. */
export function measureQuality({ model, presets, calibrationText, evaluationText }: QualitySettings): void {
  const name = model.split('/').at(-1);
  const source = prepared(`${name}/bf16.gguf`, (path) =>
    bitpress('quantize', model, '--to', 'bf16', '-o', path, '--force'),
  );
  const imatrix = prepared(`${name}/imatrix.gguf`, (path) =>
    llama(
      'imatrix',
      '-m',
      source,
      '-f',
      calibrationText,
      '-c',
      512,
      '--chunks',
      CALIBRATION_CHUNKS,
      '--no-ppl',
      '-o',
      path,
    ),
  );
  const base = prepared(`${name}/base.kld`, (path) =>
    run(PERPLEXITY, [
      '-m',
      source,
      '-f',
      evaluationText,
      '-c',
      512,
      '--chunks',
      EVALUATION_CHUNKS,
      '--kl-divergence-base',
      path,
    ]),
  );
  const file = join(WORK, `${name}/judged-${process.pid}.gguf`);
  const judge = (write: () => unknown) => {
    write();
    const { stdout, stderr } = run(PERPLEXITY, [
      '-m',
      file,
      '-c',
      512,
      '--kl-divergence-base',
      base,
      '--kl-divergence',
    ]);
    const { size } = statSync(file);
    rmSync(file);
    return `${stdout}${stderr}\nsize ${size}\n`;
  };
  const sizeIn = (report: string) => Number(/^size (\d+)$/m.exec(report)?.[1]);

  const row = table(`${name}`, 'imatrix', 'llama-quantize', 'bitpress', 'KL ratio', 'size ratio');
  for (const mix of PRESETS) {
    const preset = mix.name;
    // The other types are for models that were trained in them.
    if (!/^(IQ|Q[2-8])/.test(preset) || (presets && !presets.includes(preset))) continue;
    for (const weighted of presetNeedsImatrix(mix) ? [true] : preset === 'Q8_0' ? [false] : [false, true]) {
      const flags = weighted ? ['--imatrix', imatrix] : [];
      const log = prepared(`${name}/peer-${preset}${weighted ? '-imatrix' : ''}.log`, (path) =>
        writeFileSync(
          path,
          judge(() => llama('quantize', ...flags, source, file, preset)),
        ),
      );
      const theirs = readFileSync(log, 'utf8');
      const ours = judge(() => bitpress('quantize', source, '--to', preset, ...flags, '-o', file, '--force'));
      const [theirKl, ourKl] = [parseKl(theirs).mean, parseKl(ours).mean];
      const ratios = [(ourKl / theirKl).toFixed(2), (sizeIn(ours) / sizeIn(theirs)).toFixed(4)];
      row(preset, weighted ? 'yes' : 'no', theirKl.toPrecision(3), ourKl.toPrecision(3), ...ratios);
    }
  }
  if (presets && !presets.includes('IMATRIX')) return;
  const own = join(WORK, `${name}/own-imatrix.gguf`);
  bitpress('calibrate', source, '--text', calibrationText, '--chunks', CALIBRATION_CHUNKS, '-o', own, '--force');
  const [theirs = 0, ours = 0] = [imatrix, own].map(
    (path) => parseKl(judge(() => llama('quantize', '--imatrix', path, source, file, 'Q3_K_S'))).mean,
  );
  row(
    "llama-quantize's Q3_K_S",
    "each tool's own",
    theirs.toPrecision(3),
    ours.toPrecision(3),
    (ours / theirs).toFixed(3),
    '',
  );
}
