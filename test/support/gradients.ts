// The backward pass beside the forward one's own slope, in one direction.
import { openDevice } from '../../src/calibration/open-device.ts';
import { surveyNeeds } from '../../src/calibration/survey.ts';
import { Backward } from '../../src/models/forward/backward.ts';
import { Forward } from '../../src/models/forward/forward.ts';
import { readNetwork } from '../../src/models/forward/read-network.ts';
import { operate } from '../../src/operations/operation.ts';
import { openRunnable } from '../../src/operations/running.ts';
import { randomValues } from './models.ts';

const [CONTEXT, STEP] = [12, 1e-2];

/** The relative gap between the two, over what the first block adds to its input. */
export async function gradientGap(source: string): Promise<number> {
  const { gap } = await operate({}, async (operation) => {
    const model = await openRunnable(source, {}, operation);
    const network = await readNetwork(model.name, model, CONTEXT, model.inputs);
    const needs = surveyNeeds(network, new Uint32Array(CONTEXT));
    const { device } = await openDevice(needs, { device: 'cpu' }, operation, operation.resources);
    const [block, { width }] = [network.blocks[0], network];
    const [start, loss] = [1, 2].map((seed) => randomValues(CONTEXT * width, seed, 0.3));
    const gradient = device.constant(loss, width);
    await new Backward(device, network, async () => {}).runBlock(device.constant(start, width), gradient, block);
    const direction = (await device.read(gradient)).map((value, at) => value - loss[at]);
    const size = Math.sqrt(direction.reduce((total, value) => total + value ** 2, 0));
    const lossAt = async (distance: number) => {
      using _ = device.scope();
      const moved = start.map((value, at) => value + (distance * direction[at]) / size);
      const hidden = device.constant(moved, width);
      await new Forward(device, network).runBlock(hidden, block);
      return (await device.read(hidden)).reduce((total, value, at) => total + (value - moved[at]) * loss[at], 0);
    };
    return { gap: Math.abs(((await lossAt(STEP)) - (await lossAt(-STEP))) / (2 * STEP) / size - 1) };
  });
  return gap;
}
