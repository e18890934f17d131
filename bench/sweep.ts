// Every verb and target on shapes that nothing was tuned on, at two sizes, through the command line and the library.
import { mkdtempDisposableSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { calibrate, evaluate, extract, inspect, merge, quantize, split, verify } from '../src/index.ts';
import { product, range, sum } from '../src/runtime/sizes.ts';
import { LLAMA, llamaShapes } from '../test/support/models.ts';
import { writeGenerated } from './generated.ts';
import { bitpress, prepared, seconds, table, WORK } from './work.ts';

const llama = (changes: object) => {
  const config = { ...LLAMA, ...changes };
  return { config, shapes: llamaShapes(config) };
};

function mixture(layers: number) {
  const { config, shapes } = llama({
    architectures: ['MixtralForCausalLM'],
    num_hidden_layers: layers,
    intermediate_size: 64,
    num_local_experts: 250,
    num_experts_per_tok: 4,
  });
  const sparse = range(layers).flatMap((layer) => {
    const prefix = `model.layers.${layer}.block_sparse_moe`;
    const experts = range(750).map((at) => [
      `${prefix}.experts.${Math.floor(at / 3)}.w${(at % 3) + 1}.weight`,
      at % 3 === 1 ? [256, 64] : [64, 256],
    ]);
    return [[`${prefix}.gate.weight`, [250, 256]], ...experts];
  });
  return {
    config,
    shapes: Object.fromEntries([
      ...Object.entries(shapes).filter(([name]) => !name.includes('.mlp.')),
      ...sparse,
    ]) as typeof shapes,
  };
}

const SHAPES = {
  'odd widths': (size: number) =>
    llama({
      hidden_size: 896,
      intermediate_size: 3328,
      num_attention_heads: 14,
      num_key_value_heads: 7,
      num_hidden_layers: size,
    }),
  'small experts': mixture,
  'one huge tensor': (size: number) =>
    llama({ vocab_size: 48_000 * size + 3, num_hidden_layers: 1, tie_word_embeddings: true }),
};

const VERBS = { calibrate, evaluate, extract, inspect, merge, quantize, split, verify };
const FEW = { chunks: 2, context: 128, device: 'cpu' };
const TEXT = join(import.meta.dirname, '../texts/english.txt');

/** A verb and its options, beside the source. Those that write get an output. */
const JOBS: Record<string, [keyof typeof VERBS, object]> = {
  ...Object.fromEntries(['q4_k_m', 'q8_0', 'iq4_xs', 'sdnq:uint4', 'hf:f16'].map((to) => [to, ['quantize', { to }]])),
  'q4_k_m --calibrate': ['quantize', { to: 'q4_k_m', calibrate: TEXT, ...FEW }],
  'gguf --bpw': ['quantize', { to: 'gguf', bpw: 6, ...FEW }],
  'quip:2': ['quantize', { to: 'quip:2', ...FEW }],
  calibrate: ['calibrate', FEW],
  eval: ['evaluate', { text: TEXT, ...FEW }],
  inspect: ['inspect', {}],
  verify: ['verify', {}],
  split: ['split', { maxShardSize: '300MB' }],
  merge: ['merge', {}],
  extract: ['extract', { match: 'model.*' }],
};

const flagsOf = (options: object) =>
  Object.entries(options).flatMap(([name, value]) => [`--${name.replace(/[A-Z]/g, '-$&').toLowerCase()}`, value]);

/** A time that grows faster than the size is a slow corner. */
export async function benchSweep(wanted: (job: string) => boolean): Promise<void> {
  using folder = mkdtempDisposableSync(join(WORK, 'sweep-'));
  for (const [shape, make] of Object.entries(SHAPES)) {
    const models = [1, 10].map((size) => {
      const { config, shapes } = make(size);
      const source = prepared(`sweep-${shape.replaceAll(' ', '-')}-${size}`, (path) =>
        writeGenerated(path, config, shapes),
      );
      return { source, label: `${(sum(Object.values(shapes), product) / 1e6).toFixed(0)}M weights` };
    });
    const row = table(shape, `${models[0]?.label}, library`, ...models.map(({ label }) => `${label}, command`));
    for (const [name, [verb, stated]] of Object.entries(JOBS).filter(([name]) => wanted(`sweep:${name}`))) {
      const output = join(folder.path, verb === 'calibrate' ? 'imatrix.gguf' : 'out');
      const options = { ...stated, ...(/^(evaluate|inspect|verify)$/.test(verb) ? {} : { output }) };
      const start = performance.now();
      const refusal = await (VERBS[verb] as (options: object) => Promise<unknown>)({
        ...options,
        source: models[0]?.source,
      }).then(
        () => undefined,
        (error) => (error.kind === 'model' ? 'refused' : Promise.reject(error)),
      );
      const times = [(performance.now() - start) / 1000];
      for (const { source } of refusal ? [] : models) {
        rmSync(folder.path, { recursive: true, force: true });
        times.push(seconds(() => bitpress(verb.replace('evaluate', 'eval'), source, ...flagsOf(options))));
      }
      rmSync(folder.path, { recursive: true, force: true });
      row(name, ...(refusal ? [refusal, '', ''] : times.map((time) => `${time.toFixed(2)} s`)));
    }
  }
}
