// The stages of one calibrated output, a layer at a time. A finished layer is the point that a run resumes from.
import { readFileSync, rmSync, writeFileSync } from 'node:fs';
import type { View } from '../../checkpoint/view.ts';
import { Kernels } from '../../codecs/kernels.ts';
import type { Measures } from '../../encoders/encoder.ts';
import type { SteeredEncoding } from '../../encoders/index.ts';
import { requireFreeSpace } from '../../engine/guards.ts';
import type { OutputPlan, PlannedTensor } from '../../engine/plan.ts';
import type { Staging } from '../../engine/staging.ts';
import { unfold } from '../../methods/hessian.ts';
import { foldedScales } from '../../models/folds.ts';
import { type Block, EMBEDDING, inputOfHead, type Network } from '../../models/forward/network.ts';
import { type Context, notify } from '../../runtime/events.ts';
import { progressMeter } from '../../runtime/progress.ts';
import { product, range, sum } from '../../runtime/sizes.ts';
import { openDevice } from '../open-device.ts';
import { spooled } from '../spool.ts';
import { Workspace } from '../workspace.ts';
import type { Feedback } from './feedback.ts';
import { InOrder, type RoundInput, streamFiles } from './in-order.ts';
import { roundStage, type Subject, type Workshop } from './rounding.ts';
import { pullThrough } from './sums.ts';
import { writtenNetwork } from './written-network.ts';

/** What is known of a tensor that feedback has rounded. */
export interface Rounded {
  /** The share of the Hessian's diagonal that was added to it; for experts, the mean. */
  damping?: number;
  /** Its output's squared error on the held-out tokens, over that of plain rounding with the same importances. */
  heldOutRatio?: number;
  /** QuIP#'s two errors, as quip-sharp defines them. */
  frobError?: number;
  proxyError?: number;
}

export interface Staged {
  plan: OutputPlan;
  /** The planned tensors that stand for each of the network's, by its name. */
  indexes: Map<string, number>;
  /** Filled as the stages run, by the planned tensor's index. */
  results: Record<number, Rounded>;
}

function summarize(matrices: Measures[]): Rounded {
  const total = (name: string) => sum(matrices, (measures) => measures[name] ?? 0);
  const damped = matrices.filter((measures) => 'damping' in measures).length;
  return {
    ...(damped > 0 && { damping: total('damping') / damped }),
    ...(total('plainEnergy') > 0 && {
      heldOutRatio: 1 + (total('heldOutLoss') - total('plainLoss')) / total('plainEnergy'),
    }),
    ...(total('frobEnergy') > 0 && {
      frobError: total('frobError') / total('frobEnergy'),
      proxyError: total('proxyError') / total('proxyEnergy'),
    }),
  };
}

/** `views` are the tensors' own, on disk. */
function inputRounder(
  shop: Workshop,
  { plan, indexes, results }: Staged,
  views: Map<number, View>,
  done: (index: number) => void,
): RoundInput {
  return async ({ tensors, experts }, sums, at, lack) => {
    const own = tensors.flatMap((name) =>
      indexes.has(name) ? [{ index: indexes.get(name) as number, isTied: name === EMBEDDING }] : [],
    );
    const measures: Measures[][] = [];
    for (const expert of range(own.length && experts)) {
      const subjects: Subject[] = [];
      for (const { index, isTied } of own) {
        const [{ name, encoding }, view] = [plan.tensors[index] as PlannedTensor, views.get(index) as View];
        const pulls = [];
        for (const [part, { lack: lacked }] of sums.entries())
          pulls.push(
            lacked && lack === 'input'
              ? await pullThrough(shop, view, lacked, `pull-${part}-${subjects.length}`)
              : lacked,
          );
        const rows = view.rows / experts;
        subjects.push({
          name,
          index,
          view,
          firstRow: expert * rows,
          rows,
          isTied,
          encoding: encoding as SteeredEncoding,
          pull: pulls[0],
          heldOutPull: pulls[1],
        });
      }
      const unfolded = [];
      for (const [part, { hessians }] of sums.entries()) {
        const packed = hessians[at]?.[expert];
        unfolded.push(packed?.tokens ? await unfold(shop.kernels, packed, shop.path(`hessian-${part}`)) : undefined);
      }
      measures.push(await roundStage(shop, subjects, unfolded[0], unfolded[1]));
    }
    for (const [place, { index }] of own.entries()) {
      results[index] = summarize(measures.map((list) => list[place] as Measures));
      done(index);
    }
  };
}

export async function runStages(feedback: Feedback, staged: Staged, staging: Staging, context: Context): Promise<void> {
  const { network, layers, tokens, saved, inputs, needs, settings } = feedback;
  const { plan, indexes, results } = staged;
  using workspace = new Workspace(staging.folder, plan.path, staging.fingerprint, { ...context, emit() {} });
  const path = (name: string) => workspace.path(name);
  // The head is one more step.
  const steps = [...layers.map((own) => own.flatMap(({ tensors }) => tensors)), [network.head.tensor]].map((names) =>
    names.flatMap((name) => indexes.get(name) ?? []),
  );
  let done = range(steps.length + 1).findLast((count) => count === 0 || workspace.has(`step-${count}`)) as number;
  if (
    !steps
      .slice(0, done)
      .flat()
      .every((index) => staging.isWritten(index))
  ) {
    for (const count of range(done + 1).reverse()) workspace.unmark(`step-${count}`);
    done = 0;
  }
  if (done > 0) Object.assign(results, JSON.parse(readFileSync(path(`results-${done}.json`), 'utf8')));
  if (done === steps.length) return;
  if (done > 0) notify(context, `Resuming: ${done} of ${layers.length} layers were already rounded.`);
  requireFreeSpace([{ folder: staging.folder, bytes: feedback.scratchBytes - workspace.bytes() }]);

  await using resources = new AsyncDisposableStack();
  const { device, spare, chunksAtOnce } = await openDevice(
    { ...needs, hostBytes: needs.hostBytes + staging.heldBytes },
    settings,
    context,
    resources,
  );
  const shop = { device, spare, path, staging, kernels: new Kernels(), damping: settings.damping };
  const weightsIn = (index: number) => product((plan.tensors[index] as PlannedTensor).shape);
  const advance = progressMeter(
    { phase: 'calibrating', unit: 'weights' },
    sum(steps.flat(), weightsIn),
    sum(steps.slice(0, done).flat(), weightsIn),
    context,
  );
  const views = new Map<number, View>();
  const round = inputRounder(shop, staged, views, (index) => {
    const { frobError, proxyError } = results[index] as Rounded;
    advance(
      weightsIn(index),
      plan.tensors[index]?.name ?? '',
      frobError === undefined ? {} : { frobError, proxyError },
    );
  });
  const inOrder = tokens && new InOrder(shop, network, tokens, chunksAtOnce, round);
  const written = (inOrder && (await writtenNetwork(plan, staging.partialFolder(), feedback, context))) as Network;

  for (let step = done; step < steps.length; step++) {
    const own = steps[step] as number[];
    const parts = {
      views: own.map((index) => plan.tensors[index]?.view as View),
      ...(inOrder && {
        block: network.blocks[step],
        embedding: step === 0 && network.embedding,
        norm: network.head.norm,
      }),
    };
    using spool = await spooled(parts, inputs, path('spool'));
    const { block, embedding, norm } = spool.part;
    for (const [at, index] of own.entries()) views.set(index, spool.part.views[at] as View);
    const [from, to] = [streamFiles(String(step)), streamFiles(String(step + 1))];
    // A tied table is rounded last, as the head.
    if (embedding) await inOrder?.embed([embedding, indexes.has(EMBEDDING) ? embedding : written.embedding], from);
    if (block) await inOrder?.runBlock([block, written.blocks[step] as Block], from, to);
    else if (norm && own.length > 0)
      await inOrder?.roundEntries(inputOfHead(network), [norm, written.head.norm], from, !indexes.has(EMBEDDING));
    for (const input of saved ? (layers[step] ?? [inputOfHead(network)]) : []) {
      const scales = foldedScales(feedback.folds, input.name, 'columns')?.map((scale) => 1 / scale);
      await round(
        input,
        [
          {
            hessians: [saved?.byInput.get(input.name)?.map((packed) => ({ ...packed, scales })) ?? []],
            lack: undefined,
          },
        ],
        0,
        'input',
      );
    }
    writeFileSync(path(`results-${step + 1}.json`), JSON.stringify(results));
    await workspace.mark(`step-${step + 1}`, [`results-${step + 1}.json`, ...(block ? to : [])].map(path));
    for (const name of [...from, `results-${step}.json`]) rmSync(path(name), { force: true });
  }
  // The job's other outputs need the room.
  workspace.clear(/\.(done|json)$/);
}
