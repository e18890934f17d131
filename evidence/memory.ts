import assert from 'node:assert/strict';
import * as fs from 'node:fs';
import { join } from 'node:path';
import { GGMLQuantizationType, gguf } from '@huggingface/gguf';
import { table, WORK } from '../bench/work.ts';
import { run } from '../test/peers/peers.ts';
import { CLI } from '../test/support/cli.ts';
import * as models from '../test/support/models.ts';
import { referenceBytes, referenceDecode, relativeError } from '../test/support/reference-decoder.ts';

const [ROWS, WIDTH] = [256_000, 12_288];
/** The first and last rows, and those on either side of weight 2^31, which is also byte 2^32. */
const KNOWN_ROWS = [0, 174_762, 174_763, 200_001, ROWS - 1];
const MiB = 2 ** 20;

/** A sparse one-layer model with Command R Plus's embedding, and a tokenizer of that size. */
function writeHugeModel(folder: string): void {
  const config = {
    ...models.LLAMA,
    hidden_size: WIDTH,
    vocab_size: ROWS,
    num_hidden_layers: 1,
    num_attention_heads: 96,
    tie_word_embeddings: true,
  };
  models.writeSideFiles(folder, config);
  fs.writeFileSync(join(folder, 'tokenizer.json'), JSON.stringify(models.tokenizerJson(ROWS), null, 2));
  const { header, size } = models.bf16Header(models.llamaShapes(config));
  const file = fs.openSync(join(folder, 'model.safetensors'), 'w');
  fs.writeSync(file, header);
  fs.ftruncateSync(file, header.length + size);
  for (const row of KNOWN_ROWS)
    fs.writeSync(file, models.toBf16(models.randomValues(WIDTH, row)), 0, 2 * WIDTH, header.length + 2 * row * WIDTH);
  fs.closeSync(file);
}

/** The largest error among the known rows, read without any of the product's code. */
async function worstKnownRow(path: string): Promise<number> {
  const { tensorInfos, tensorDataOffset } = await gguf(path, { allowLocalFile: true });
  const embedding = tensorInfos.find(({ name }) => name === 'token_embd.weight');
  assert(embedding);
  const type = GGMLQuantizationType[embedding.dtype];
  const bytes = Buffer.alloc(referenceBytes(type, WIDTH));
  await using file = await fs.promises.open(path);
  let worst = 0;
  for (const row of KNOWN_ROWS) {
    await file.read(bytes, 0, bytes.length, Number(tensorDataOffset + embedding.offset) + row * bytes.length);
    worst = Math.max(worst, relativeError(models.randomValues(WIDTH, row), referenceDecode(type, bytes)));
  }
  return worst;
}

export function peakMemory(...args: (string | number)[]): number {
  const report = 'data:text/javascript,process.on("exit",()=>console.error("peak",process.resourceUsage().maxRSS))';
  return (
    (1024 * Number(/peak (\d+)\s*$/.exec(run(process.execPath, ['--import', report, CLI, ...args]).stderr)?.[1])) / MiB
  );
}

/** The cap that the command names as the least that would do. */
export function leastMemory(...args: (string | number)[]): number {
  try {
    run(process.execPath, [CLI, ...args, '--memory', '1MiB']);
  } catch (error) {
    return Number(/at least (\d+)MiB/.exec(String(error))?.[1]);
  }
  throw new Error('A cap of 1 MiB was accepted.');
}

export async function measureMemory(): Promise<void> {
  fs.mkdirSync(WORK, { recursive: true });
  using folder = fs.mkdtempDisposableSync(join(WORK, 'huge-'));
  const [model, output] = [join(folder.path, 'model'), join(folder.path, 'out.gguf')];
  writeHugeModel(model);
  const row = table('job', 'limit', 'peak', 'worst known row');
  const measure = async (label: string, source: string, target: string, capped: boolean) => {
    const job = ['quantize', source, '--to', target, '-o', output, '--force', '--threads', 2];
    const limit = capped ? leastMemory(...job) : 512;
    const peak = peakMemory(...job, ...(capped ? ['--memory', `${limit}MiB`] : []));
    const worst = source === model ? await worstKnownRow(output) : undefined;
    row(
      `${label} to ${target}`,
      `${limit} MiB${capped ? ', the least accepted' : ''}`,
      `${peak.toFixed(0)} MiB`,
      worst ? `${(100 * worst).toFixed(1)}%` : '',
    );
    assert(peak < limit && (worst ?? 0) < 0.03);
  };
  await measure('256000 x 12288 embedding', model, 'q4_k_m', false);
  await measure('256000 x 12288 embedding', model, 'bf16', true);
  const folderJob = ['quantize', model, '--to', 'sdnq:uint4', '--sdnq', 'quant_embedding', '--threads', 2];
  fs.writeFileSync(join(model, 'config.json'), JSON.stringify({ model_type: 'llama', tie_word_embeddings: false }));
  const peak = peakMemory(...folderJob, '-o', join(folder.path, 'sdnq'));
  row('256000 x 12288 embedding to sdnq:uint4', '512 MiB', `${peak.toFixed(0)} MiB`, '');
  assert(peak < 512);
  process.env.HF_HUB_CACHE = join(folder.path, 'empty-cache');
  for (const capped of [false, true])
    await measure('GPT-2, streamed from the Hub,', 'openai-community/gpt2', 'q4_k_m', capped);
  delete process.env.HF_HUB_CACHE;
}
