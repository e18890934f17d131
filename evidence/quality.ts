import { rmSync } from 'node:fs';
import { join } from 'node:path';
import { bitpress, table, WORK } from '../bench/work.ts';
import { PRESETS, presetNeedsImatrix } from '../src/targets/gguf/presets.ts';
import { llama } from '../test/peers/peers.ts';
import { Judge } from './judge.ts';

export interface QualitySettings {
  model: string;
  presets: string[] | undefined;
  calibrationText: string;
  evaluationText: string;
}

const CALIBRATION_CHUNKS = 12;

/** KL divergence from the original, ours beside llama-quantize's. Theirs is kept for the next run. */
export function measureQuality({ model, presets, calibrationText, evaluationText }: QualitySettings): void {
  const judge = new Judge(model);
  const { name, source } = judge;
  const imatrix = judge.kept('imatrix.gguf', (path) =>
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
  const file = join(WORK, `${name}/judged-${process.pid}.gguf`);
  const verdictOn = (write: () => unknown) => {
    write();
    const {
      bytes,
      kl: [kl = 0],
    } = judge.judge(file, [evaluationText]);
    rmSync(file);
    return { bytes, kl };
  };

  const row = table(name, 'imatrix', 'llama-quantize', 'bitpress', 'KL ratio', 'size ratio');
  for (const mix of PRESETS) {
    const preset = mix.name;
    // The other types are for models that were trained in them.
    if (!/^(IQ|Q[2-8])/.test(preset) || (presets && !presets.includes(preset))) continue;
    for (const weighted of presetNeedsImatrix(mix) ? [true] : preset === 'Q8_0' ? [false] : [false, true]) {
      const {
        bytes,
        kl: [theirs = 0],
      } = judge.peer(preset, weighted ? imatrix : undefined, [evaluationText]);
      const ours = verdictOn(() =>
        bitpress(
          'quantize',
          source,
          '--to',
          preset,
          ...(weighted ? ['--imatrix', imatrix] : []),
          '-o',
          file,
          '--force',
        ),
      );
      row(
        preset,
        weighted ? 'yes' : 'no',
        theirs.toPrecision(3),
        ours.kl.toPrecision(3),
        (ours.kl / theirs).toFixed(2),
        (ours.bytes / bytes).toFixed(4),
      );
    }
  }
  if (presets && !presets.includes('IMATRIX')) return;
  const own = join(WORK, `${name}/own-imatrix.gguf`);
  bitpress('calibrate', source, '--text', calibrationText, '--chunks', CALIBRATION_CHUNKS, '-o', own, '--force');
  const [theirs = 0, ours = 0] = [imatrix, own].map(
    (path) => verdictOn(() => llama('quantize', '--imatrix', path, source, file, 'Q3_K_S')).kl,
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
