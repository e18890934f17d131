// npm run evidence -- [memory] [forward] [faults [--job NAME]…] [scale [--layers N]] [queue [--size N]] [sdnq]
//   [quality --calibration FILE --evaluation FILE [--model ID]… [--presets A,B]]
import { parseArgs } from 'node:util';
import { machine } from '../bench/work.ts';
import installPeers from '../test/peers/install.ts';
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
    presets: { type: 'string' },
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
    for (const model of values.model.filter((id) => !id.includes('gpt2'))) measureSdnq(model, values.evaluation);
  else console.log('SDNQ quality: skipped. Give a text with --evaluation FILE.');
}
if (wanted('quality')) {
  const { calibration: calibrationText, evaluation: evaluationText } = values;
  const presets = values.presets?.toUpperCase().split(',');
  if (calibrationText && evaluationText)
    for (const model of values.model) measureQuality({ model, presets, calibrationText, evaluationText });
  else console.log('Quality: skipped. Give two texts that do not overlap, with --calibration FILE --evaluation FILE.');
}
