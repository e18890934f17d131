import assert from 'node:assert/strict';
import * as fs from 'node:fs';
import { join } from 'node:path';
import { GGMLQuantizationType, gguf } from '@huggingface/gguf';
import { median, table, WORK } from '../bench/work.ts';
import { MiB, sum } from '../src/runtime/sizes.ts';
import { referenceBytes, referenceDecode, relativeError } from '../test/support/reference-decoder.ts';
import { ALL_LAYERS, commandRPlus } from './command-r-plus.ts';
import { REPO, startRangeHub } from './range-hub.ts';
import { startTimed, timed } from './timed.ts';

/** The tensor data of llama.cpp's Q3_K_M of the real model. */
const UPSTREAM_MIB = 48_607;
const JOB = ['quantize', REPO, '--to', 'q3_k_m'];
const STRETCHES = 10;

const GGUF_NAMES: Record<string, string> = {
  embed_tokens: 'token_embd',
  q_proj: 'attn_q',
  k_proj: 'attn_k',
  v_proj: 'attn_v',
  o_proj: 'attn_output',
  gate_proj: 'ffn_gate',
  up_proj: 'ffn_up',
  down_proj: 'ffn_down',
};

async function planAll(folder: string): Promise<void> {
  const model = commandRPlus(ALL_LAYERS);
  using hub = await startRangeHub(model.files, false);
  const plans = [];
  for (let run = 0; run < 3; run++) plans.push(await timed([...JOB, '--dry-run'], hub.env(folder)));
  const tensors = plans[0]?.result.outputs[0]?.tensors ?? [];
  const total = sum(tensors, ({ bytes }) => bytes) / MiB;
  const norms = sum(tensors, ({ type, bytes }) => (type === 'F32' ? bytes : 0)) / MiB;
  console.log(
    `\n${(model.weights / 1e9).toFixed(1)}B weights in ${model.shards} shards are planned in ` +
      `${median(plans.map(({ seconds }) => seconds)).toFixed(2)} s. Q3_K_M has ${total.toFixed(2)} MiB of tensor data, ` +
      `of which ${norms.toFixed(2)} MiB are F32 norms; llama.cpp gave ${UPSTREAM_MIB} MiB.`,
  );
  // With 16-bit norms, the two agree.
  assert.deepEqual([model.shards, Math.round(total - norms / 2)], [44, UPSTREAM_MIB]);
}

/** The largest error among rows from all over each matrix, read without any of the product's code. */
async function worstRow(path: string, model: ReturnType<typeof commandRPlus>): Promise<number> {
  const { tensorInfos, tensorDataOffset } = await gguf(path, { allowLocalFile: true });
  await using file = await fs.promises.open(path);
  let worst = 0;
  for (const [name, [rows = 0, columns]] of Object.entries(model.shapes)) {
    if (!columns || name.includes('norm')) continue;
    const layer = /layers\.(\d+)/.exec(name)?.[1];
    const wanted = `${layer ? `blk.${layer}.` : ''}${GGUF_NAMES[name.split('.').at(-2) as string]}.weight`;
    const tensor = tensorInfos.find((info) => info.name === wanted);
    assert(tensor, wanted);
    const type = GGMLQuantizationType[tensor.dtype];
    const bytes = Buffer.alloc(referenceBytes(type, columns));
    for (let step = 0; step <= 16; step++) {
      const row = Math.round(((rows - 1) * step) / 16);
      await file.read(bytes, 0, bytes.length, Number(tensorDataOffset + tensor.offset) + row * bytes.length);
      worst = Math.max(worst, relativeError(model.row(name, row), referenceDecode(type, bytes)));
    }
  }
  return worst;
}

/** The stream is only a few chunks ahead of the tiles, so what the server has sent measures the job's progress. */
async function runLayers(folder: string, layers: number): Promise<void> {
  const model = commandRPlus(layers);
  using hub = await startRangeHub(model.files);
  const output = join(folder, 'out.gguf');
  const start = performance.now();
  const { child, done } = startTimed([...JOB, '-o', output], hub.env(folder));
  const samples: { seconds: number; weights: number; resident: number }[] = [];
  const sampler = setInterval(() => {
    if (child.exitCode !== null) return;
    const resident = Number(/VmRSS:\s+(\d+)/.exec(fs.readFileSync(`/proc/${child.pid}/status`, 'utf8'))?.[1] ?? 0);
    samples.push({ seconds: (performance.now() - start) / 1000, weights: hub.bytesServed() / 2, resident });
  }, 50);
  const { seconds, busy } = await done.finally(() => clearInterval(sampler));

  const row = table('tenth of the source', 'M weights/s', 'peak memory');
  const stretchOf = ({ weights }: { weights: number }) =>
    Math.min(STRETCHES - 1, Math.floor((STRETCHES * weights) / model.weights));
  let before = { seconds: 0, weights: 0 };
  for (const [index, stretch] of Map.groupBy(samples, stretchOf)) {
    const last = stretch.at(-1) ?? before;
    const rate = (last.weights - before.weights) / (last.seconds - before.seconds) / 1e6;
    const peak = Math.max(...stretch.map(({ resident }) => resident)) / 1024;
    row(index + 1, rate.toFixed(0), `${peak.toFixed(0)} MiB`);
    before = last;
  }
  const worst = await worstRow(output, model);
  console.log(
    `\nThe embedding and ${layers} layers, ${(model.weights / 1e9).toFixed(2)}B weights, took ${seconds.toFixed(1)} s. ` +
      `The main thread, which fetches and hashes, worked for ${busy.toFixed(1)} s. ` +
      `${(hub.bytesServed() / (2 * model.weights)).toFixed(3)} times their bytes were fetched. ` +
      `The worst sampled row is ${(100 * worst).toFixed(1)}% from its source.`,
  );
  // Q3_K's error on such weights is under a fifth, and a misplaced row's is over 1.
  assert(worst < 0.25);
}

/** Plans all of a Command R Plus-shaped model, and runs its embedding and first `layers` layers. Needs Linux. */
export async function measureScale(layers: number): Promise<void> {
  fs.mkdirSync(WORK, { recursive: true });
  using folder = fs.mkdtempDisposableSync(join(WORK, 'scale-'));
  await planAll(folder.path);
  if (layers > 0) await runLayers(folder.path, layers);
}
