import { mkdirSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { PYTHON, run } from '../test/peers/peers.ts';
import * as models from '../test/support/models.ts';
import { asBf16, bitpress, copySeconds, prepared, table, typicalSeconds, WORK } from './work.ts';

const TOKENS = 256_000;
const [SHARDS, TENSORS_A_SHARD] = [100, 1000];

const manyTokens = () =>
  prepared('verbs/tokens.gguf', (path) => {
    const folder = join(dirname(path), 'tokens');
    models.writeLlama(folder, { config: { vocab_size: TOKENS, hidden_size: 32, tie_word_embeddings: true } });
    writeFileSync(join(folder, 'tokenizer.json'), JSON.stringify(models.tokenizerJson(TOKENS)));
    bitpress('quantize', folder, '--to', 'f16', '-o', path, '--force');
  });

const manyTensors = () =>
  prepared('verbs/tensors', (folder) => {
    mkdirSync(folder, { recursive: true });
    const tensor = { shape: [2, 2], values: models.randomValues(4) };
    const names = Array.from(
      { length: SHARDS * TENSORS_A_SHARD },
      (_, at) => `model.layers.${Math.floor(at / TENSORS_A_SHARD)}.mlp.experts.${at % TENSORS_A_SHARD}.w1.weight`,
    );
    models.writeWeights(folder, Object.fromEntries(names.map((name) => [name, tensor])), SHARDS);
  });

/** The verbs that look, beside gguf-dump, and those that copy, beside cp. */
export function benchVerbs(model: string): void {
  const [source, tokens, tensors, output] = [asBf16(model), manyTokens(), manyTensors(), join(WORK, 'verbs', 'out')];
  const time = (input: string, ...args: string[]) => typicalSeconds(input, output, () => bitpress(...args));
  const row = table('job', 'bitpress', 'beside');

  const inspecting = time(tokens, 'inspect', tokens);
  const dumping = typicalSeconds(tokens, output, () => run(join(dirname(PYTHON), 'gguf-dump'), [tokens]));
  row(
    'inspect, 256,000 tokens',
    `${inspecting.toFixed(2)} s`,
    `${(dumping / inspecting).toFixed(0)}x faster than gguf-dump`,
  );
  row('inspect, 100,000 tensors', `${time(tokens, 'inspect', tensors).toFixed(2)} s`, '');
  const weights = join(model, 'model.safetensors');
  for (const [name, path] of Object.entries({ GGUF: source, safetensors: weights })) {
    const seconds = time(path, 'verify', path);
    row(`verify, ${name}`, `${seconds.toFixed(2)} s`, `${(statSync(path).size / 1e9 / seconds).toFixed(1)} GB/s`);
  }

  const copies = {
    split: [source, '--max-shard-size', '300MB'],
    merge: [weights],
    edit: [source, '--set', 'general.name=other'],
    extract: [weights, '--match', '*'],
    graft: [model, model, '--match', '*.mlp.*'],
  };
  for (const [verb, args] of Object.entries(copies)) {
    const input = args[0] === source ? source : weights;
    const seconds = time(input, verb, ...args, '-o', `${output}/`);
    row(
      verb,
      `${seconds.toFixed(2)} s`,
      `${(seconds / copySeconds(input, output)).toFixed(2)}x as long as cp and sync`,
    );
  }
  rmSync(output, { force: true });
}
