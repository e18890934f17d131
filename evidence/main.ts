// npm run evidence -- [memory] [forward] [faults [--job NAME]…] [scale [--layers N]] [queue [--size N]] [sdnq [--calibrate TEXT|DIR]]
//   [quality --calibration FILE --evaluation FILE [--model ID]… [--presets A,B]]
//   [calibrated [--calibration FILE] --evaluation A,B [--model ID]… [--presets A,B] [--ways A,B] [--judged CHUNKS]]
import { parseArgs } from 'node:util';
import { machine } from '../bench/work.ts';
import installPeers from '../test/peers/install.ts';
import { measureCalibrated } from './calibrated.ts';
import { runFaults } from './faults.ts';
import { measureForwardMemory } from './forward.ts';
import { measureMemory } from './memory.ts';
import { measureQuality } from './quality.ts';
import { measureQueue } from './queue.ts';
import { measureScale } from './scale.ts';
import { measureSdnq } from './sdnq.ts';

const MODELS = ['openai-community/gpt2', 'HuggingFaceTB/SmolLM2-135M-Instruct', 'HuggingFaceTB/SmolLM2-1.7B-Instruct'];

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    model: { type: 'string', multiple: true, default: MODELS },
    job: { type: 'string', multiple: true },
    layers: { type: 'string', default: '1' },
    size: { type: 'string', default: '1' },
    ways: { type: 'string', default: 'ordered,ordered+sized' },
    judged: { type: 'string', default: '4' },
    presets: { type: 'string' },
    calibrate: { type: 'string' },
    calibration: { type: 'string' },
    evaluation: { type: 'string' },
  },
});
const wanted = (part: string) => positionals.length === 0 || positionals.includes(part);

installPeers();
console.log(machine());
if (wanted('memory')) await measureMemory();
if (wanted('forward')) measureForwardMemory();
if (wanted('faults')) await runFaults(values.job);
if (wanted('scale')) await measureScale(Number(values.layers));
if (wanted('queue')) await measureQueue(Number(values.size));
if (wanted('sdnq')) {
  if (values.evaluation)
    for (const model of values.model.filter((id) => !id.includes('gpt2')))
      measureSdnq(model, values.evaluation, values.calibrate);
  else console.log('SDNQ quality: skipped. Give a text with --evaluation FILE.');
}
if (wanted('quality')) {
  const { calibration: calibrationText, evaluation: evaluationText } = values;
  const presets = values.presets?.toUpperCase().split(',');
  if (calibrationText && evaluationText)
    for (const model of values.model) measureQuality({ model, presets, calibrationText, evaluationText });
  else console.log('Quality: skipped. Give two texts that do not overlap, with --calibration FILE --evaluation FILE.');
}
if (wanted('calibrated')) {
  const { calibration, evaluation, presets = 'IQ2_M,IQ3_XXS,Q3_K_M,IQ4_XS,Q4_K_M', ways, judged } = values;
  const settings = {
    calibration,
    presets: presets.toUpperCase().split(','),
    ways: ways.split(','),
    judgedChunks: Number(judged),
  };
  if (evaluation)
    for (const model of values.model)
      await measureCalibrated({ ...settings, model, evaluations: evaluation.split(',') });
  else console.log('Calibrated quality: skipped. Give texts with --evaluation A,B.');
}
