// npm run bench -- [TARGET…] [--threads N] [--layers N] [--quip-sharp CHECKOUT]: whole processes, side by side, as ratios.
import { availableParallelism } from 'node:os';
import { parseArgs } from 'node:util';
import installPeers from '../test/peers/install.ts';
import { PYTHON } from '../test/peers/peers.ts';
import { benchForward } from './forward.ts';
import { benchGguf, benchIQuants } from './gguf.ts';
import { benchGpu } from './gpu.ts';
import { firstLayers } from './model.ts';
import { benchQuip, checkQuipFiles } from './quip.ts';
import { benchSdnq } from './sdnq.ts';
import { benchSweep } from './sweep.ts';
import { benchVerbs } from './verbs.ts';
import { bitpress, machine, median, seconds } from './work.ts';

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    threads: { type: 'string', default: String(availableParallelism()) },
    'quip-sharp': { type: 'string' },
    layers: { type: 'string', default: '6' },
  },
});
const wanted = (target: string) =>
  positionals.length === 0 || positionals.some((name) => target.toLowerCase().startsWith(name.toLowerCase()));

installPeers();
const model = await firstLayers(Number(values.layers));
console.log(`${values.layers} layers of SmolLM2-1.7B on ${values.threads} threads; ${machine()}`);
const help = median(Array.from({ length: 9 }, () => seconds(() => bitpress('--help'))));
console.log(`bitpress --help: ${(1000 * help).toFixed(0)} ms`);
for (const bench of [benchGguf, benchSdnq]) bench(model, Number(values.threads), wanted);
if (wanted('verbs')) benchVerbs(model);
if (wanted('forward')) benchForward(model, Number(values.threads));
if (positionals.some((name) => name.startsWith('sweep'))) await benchSweep(wanted);
if (wanted('gpu')) await benchGpu(PYTHON);
if (wanted('quip') && values['quip-sharp']) {
  checkQuipFiles(values['quip-sharp'], await firstLayers(2, '135M'));
  await benchQuip(await firstLayers(1), values['quip-sharp'], Number(values.threads));
}
// llama-quantize takes minutes for each i-quant on more.
console.log('\nOn one layer:');
benchIQuants(await firstLayers(1), Number(values.threads), wanted);
