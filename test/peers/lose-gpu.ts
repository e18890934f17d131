// Prints what a job is told when its GPU goes away.
import { Device } from '../../src/compute/device.ts';
import { findGpu } from '../../src/compute/gpu/adapter.ts';
import { GpuBackend } from '../../src/compute/gpu/backend.ts';

const gpu = await findGpu();
const device = new Device(new GpuBackend(gpu, 1024, undefined, new AbortController().signal));
const matrix = device.constant(Float32Array.of(1, 2));
await device.finish();
gpu.device.destroy();
device.apply('activate', [matrix], 0, 0);
console.log(JSON.stringify(await device.read(matrix).catch(({ kind, message }) => ({ kind, message }))));
