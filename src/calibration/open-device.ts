// Chooses a device, and divides the memory between a batch of chunks and the statistics.

import { CPU_TOKENS, cpuBackend, cpuCapacity, SCRATCH_BYTES } from '../compute/cpu/backend.ts';
import { Device } from '../compute/device.ts';
import { bytesAvailable, findGpu, type Gpu, hasHardwareGpu } from '../compute/gpu/adapter.ts';
import { GPU_TOKENS, GpuBackend, largestGpuMatrix } from '../compute/gpu/backend.ts';
import { startRunner } from '../engine/tile-runner.ts';
import { blockMemory } from '../models/forward/forward.ts';
import type { Network } from '../models/forward/network.ts';
import { BitpressError, usageError } from '../runtime/errors.ts';
import { type Context, notify } from '../runtime/events.ts';
import { type Limits, memoryFor, threadsWithin } from '../runtime/memory.ts';
import { MiB } from '../runtime/sizes.ts';
import type { ForwardSettings } from './settings.ts';

type DeviceChoice = ForwardSettings['device'];

/** Counts are of floats, but for `hostBytes`. */
export interface DeviceNeeds {
  chunks: number;
  context: number;
  /** Held by the device for any batch, and for each chunk in it. */
  fixed: number;
  perChunk: number;
  /** The longest row of any matrix that has one for each token. */
  widest: number;
  /** Worth holding beyond that, since what does not fit goes to disk. */
  wanted: number;
  /** In a mixture, each expert sees this share of the tokens. */
  share: number;
  hostBytes: number;
  /** The tokens times the weights that they go through. */
  work: number;
}

export interface Bench {
  device: Device;
  chunksAtOnce: number;
  /** The floats that are left for what was `wanted`. */
  spare: number;
}

/** A thread's decoding buffers. */
const DECODING_BYTES = 16 * MiB;
/** What is decoded for a GPU at a time, and what Dawn and the driver hold of their own. */
const STAGING_FLOATS = 1 << 22;
const DRIVER_BYTES = 512 * MiB;
/** A GPU's memory is not all ours to fill. */
const GPU_HEADROOM = 1.3;

/** Below this, starting threads takes longer than the work. */
const SMALL_WORK = 2 ** 31;

/** A tokenizer's tables, for each of its tokens, and the rest of what planning leaves behind. */
const TOKEN_BYTES = 1536;
const PLANNING_BYTES = 96 * MiB;

/** `perChunk` is what a chunk takes in work other than a plain block's, and the rest is held beside either. */
export function deviceNeeds(
  networks: Network[],
  tokens: Uint32Array,
  { fixed = 0, wanted = 0, hostBytes = 0, perChunk = 0 },
): DeviceNeeds {
  const most = (measure: (network: Network) => number) => Math.max(...networks.map(measure));
  const { context } = networks[0] as Network;
  return {
    chunks: tokens.length / context,
    context,
    fixed: fixed + most((network) => blockMemory(network).fixed),
    perChunk: Math.max(
      perChunk,
      most((network) => blockMemory(network).perChunk),
    ),
    widest: most((network) => blockMemory(network).widest),
    wanted,
    work:
      tokens.length *
      most(({ blocks, width }) => blocks.length * width * (4 * width + 3 * (blocks[0]?.mlps[0]?.up.weight.rows ?? 0))),
    share: 1 / most(({ blocks, expertsUsed }) => (blocks[0]?.mlps.length ?? 1) / expertsUsed),
    hostBytes: hostBytes + PLANNING_BYTES + 64 * tokens.length + TOKEN_BYTES * most(({ head }) => head.weight.rows),
  };
}

async function gpuFor(choice: DeviceChoice): Promise<Gpu | undefined> {
  if (choice === 'cpu' || (choice === 'auto' && !(await hasHardwareGpu()))) return undefined;
  const gpu = await findGpu();
  if (typeof gpu === 'string') throw new BitpressError('system', `There is no GPU to use: ${gpu}. Use --device cpu.`);
  return gpu;
}

function divide(needs: DeviceNeeds, most: number, tokens: number, largestMatrix: number) {
  const { chunks, context, fixed, perChunk, widest, wanted, share } = needs;
  const fitting = Math.floor(Math.min((most - fixed) / perChunk, largestMatrix / widest / context));
  const batches = Math.ceil(chunks / Math.min(fitting, Math.ceil(tokens / share / context)));
  const chunksAtOnce = fitting < 1 ? 0 : Math.ceil(chunks / batches);
  const spare = Math.floor(Math.min(wanted, most - fixed - chunksAtOnce * perChunk));
  return { chunksAtOnce, spare, capacity: fixed + chunksAtOnce * perChunk + spare };
}

/** With one chunk at a time. */
export const leastMemory = ({ hostBytes, fixed, perChunk }: DeviceNeeds) => ({
  sharedBytes: hostBytes + 4 * (fixed + perChunk),
  tileBytes: DECODING_BYTES + SCRATCH_BYTES,
});

/** Refuses a cap that even that would break. */
export const forwardThreads = (needs: DeviceNeeds, limits: Limits) => threadsWithin(limits, leastMemory(needs));

export async function openDevice(
  needs: DeviceNeeds,
  limits: Limits & { device: DeviceChoice },
  context: Context,
  resources: AsyncDisposableStack,
): Promise<Bench> {
  const isSmall = needs.work < SMALL_WORK;
  const count = forwardThreads(needs, isSmall ? { ...limits, threads: 1 } : limits);
  const held = memoryFor(count, { sharedBytes: needs.hostBytes, tileBytes: DECODING_BYTES + SCRATCH_BYTES });
  const least = needs.fixed + needs.perChunk;
  const free = Math.max(least, ((limits.memory ?? 0.8 * process.availableMemory()) - held) / 4);
  const runner = resources.use(await startRunner(isSmall ? 0 : Number.POSITIVE_INFINITY, count, []));
  const onCpu = (capacity: number) => new Device(cpuBackend({ count, run: runner.run }, capacity, context.signal));
  const ready = (device: Device, { chunksAtOnce, spare }: Omit<Bench, 'device'>) => {
    notify(context, `Running on the ${device.backend.name}.`);
    return { device: resources.use(device), chunksAtOnce, spare };
  };

  const gpu = await gpuFor(limits.device);
  if (gpu) {
    // Many GPUs share the machine's memory, so theirs counts against the cap too.
    const within = (most: number) => divide(needs, most, GPU_TOKENS, largestGpuMatrix(gpu));
    const { capacity } = within(free - DRIVER_BYTES / 4);
    const plan = within(
      Math.min(capacity, (await bytesAvailable(gpu, 4 * GPU_HEADROOM * capacity)) / 4 / GPU_HEADROOM),
    );
    if (plan.chunksAtOnce > 0)
      return ready(new Device(new GpuBackend(gpu, plan.capacity, onCpu(STAGING_FLOATS), context.signal)), plan);
    gpu.device.destroy();
    const lack = `The GPU (${gpu.name}) cannot hold one chunk, which with its driver needs --memory ${Math.ceil((held + DRIVER_BYTES + 4 * least) / MiB)}MiB.`;
    if (limits.device === 'gpu') throw usageError(`${lack} Use a shorter --context, or --device cpu.`);
    notify(context, lack);
  }
  const plan = divide(needs, Math.min(free, cpuCapacity(count)), CPU_TOKENS, Number.POSITIVE_INFINITY);
  if (plan.chunksAtOnce > 0) return ready(onCpu(plan.capacity), plan);
  throw usageError(
    `A chunk of ${needs.context} tokens needs more than the 4 GiB that the CPU's kernels address. Use a shorter --context.`,
  );
}
