// Runs the library's own parts on a named device, for tests and timings that go below the verbs.

import { deviceNeeds, openDevice } from '../../src/calibration/open-device.ts';
import type { Device } from '../../src/compute/device.ts';
import { rowsIn } from '../../src/compute/matrix.ts';
import { Forward } from '../../src/models/forward/forward.ts';
import { readNetwork } from '../../src/models/forward/read-network.ts';
import { operate } from '../../src/operations/operation.ts';
import { openRunnable } from '../../src/operations/running.ts';

export function withDevice<T>(device: 'cpu' | 'gpu', floats: number, action: (device: Device) => Promise<T>) {
  const needs = {
    chunks: 1,
    context: 1,
    fixed: floats,
    perChunk: 1,
    widest: 1,
    wanted: 0,
    share: 1,
    hostBytes: 0,
    work: Infinity,
  };
  return operate({}, async (operation) => ({
    value: await action((await openDevice(needs, { device }, operation, operation.resources)).device),
  })).then(({ value }) => value);
}

/** The logits after the last of some tokens. */
export async function lastLogits(source: string, ids: number[], choice: 'cpu' | 'gpu') {
  const { logits } = await operate({}, async (operation) => {
    const [model, tokens] = [await openRunnable(source, {}, operation), Uint32Array.from(ids)];
    const network = await readNetwork(model.name, model, ids.length, model.inputs);
    const { head, width } = network;
    const needs = deviceNeeds([network], tokens, { fixed: head.weight.rows });
    const { device } = await openDevice(needs, { device: choice }, operation, operation.resources);
    const [forward, hidden, last] = [
      new Forward(device, network),
      device.allocate(ids.length, width),
      device.allocate(1, width),
    ];
    forward.embed(hidden, network.embedding, tokens);
    for (const block of network.blocks) await forward.runBlock(hidden, block);
    forward.normalize(last, rowsIn(hidden, ids.length - 1, 1), head.norm);
    return { logits: [...(await device.read(forward.logits(last, head, 0, head.weight.rows)))] };
  });
  return logits;
}
