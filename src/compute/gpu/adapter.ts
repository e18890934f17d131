import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { fileURLToPath } from 'node:url';
import { MiB } from '../../runtime/sizes.ts';
import type { MatrixUnit } from './product-shaders.ts';

/** The first three unlock f16 subgroup matrices. Our shaders check their own bounds and fill their own memory. */
const DAWN_FEATURES = [
  'allow_unsafe_apis',
  'vulkan_enable_f16_on_nvidia',
  'use_vulkan_memory_model',
  'disable_robustness',
  'disable_workgroup_init',
];
const MATRIX_FEATURES = ['shader-f16', 'subgroups', 'chromium-experimental-subgroup-matrix'] as GPUFeatureName[];
const LIMITS = ['maxBufferSize', 'maxStorageBufferBindingSize', 'maxComputeWorkgroupStorageSize'] as const;
const PROBE_BYTES = 128 * MiB;

export const Usage = { mapRead: 1, copySource: 4, copyTarget: 8, uniform: 64, storage: 128 } as const;

export interface Gpu {
  name: string;
  isSoftware: boolean;
  device: GPUDevice;
  unit: MatrixUnit | undefined;
}

/** Dawn crashes if this is collected while a device lives. */
let instance: GPU | undefined;

function matrixUnitOf({ info, features, limits }: GPUAdapter): MatrixUnit | undefined {
  const { subgroupMinSize: lanes = 0, subgroupMaxSize, subgroupMatrixConfigs = [] } = Object(info);
  if (!MATRIX_FEATURES.every((name) => features.has(name)) || lanes !== subgroupMaxSize || lanes > 32) return undefined;
  if (limits.maxComputeWorkgroupStorageSize < 32768) return undefined;
  const takes = (side: number) =>
    [...subgroupMatrixConfigs].some(
      ({ componentType, resultComponentType, M, N, K }) =>
        componentType === 'f16' && resultComponentType === 'f32' && [M, N, K].every((size) => size === side),
    );
  const side = [16, 8].find(takes);
  return side ? { side, lanes } : undefined;
}

/** The fastest GPU, or the reason that there is none. */
export async function findGpu(): Promise<Gpu | string> {
  try {
    instance ??= (await import('webgpu')).create([`enable-dawn-features=${DAWN_FEATURES}`]);
  } catch (error) {
    return `the optional package "webgpu" does not load (${(error as Error).message.split('\n')[0]})`;
  }
  const adapter = await instance.requestAdapter({ powerPreference: 'high-performance' });
  if (!adapter) return 'no Vulkan, Metal or Direct3D 12 driver answers';
  const unit = matrixUnitOf(adapter);
  const { device: name, description, isFallbackAdapter } = adapter.info;
  const requiredLimits = Object.fromEntries(LIMITS.map((limit) => [limit, adapter.limits[limit]]));
  const device = await adapter.requestDevice({ requiredLimits, requiredFeatures: unit ? MATRIX_FEATURES : [] });
  return { name: name || description, isSoftware: isFallbackAdapter, device, unit };
}

/** Asked in a process of its own, because Dawn prints warnings and stays in memory even when it finds nothing. */
export async function hasHardwareGpu(): Promise<boolean> {
  const probe = spawn(
    process.execPath,
    [fileURLToPath(new URL('../../../dist/compute/gpu/probe.js', import.meta.url))],
    { stdio: 'ignore' },
  );
  const [status] = await once(probe, 'exit');
  return status === 0;
}

/** WebGPU does not tell a GPU's free memory, so it is found by asking for it. */
export async function bytesAvailable({ device }: Gpu, wanted: number): Promise<number> {
  const held: GPUBuffer[] = [];
  while (held.length * PROBE_BYTES < wanted) {
    device.pushErrorScope('out-of-memory');
    const buffer = device.createBuffer({ size: PROBE_BYTES, usage: Usage.storage });
    if (await device.popErrorScope()) break;
    held.push(buffer);
  }
  for (const buffer of held) buffer.destroy();
  return held.length * PROBE_BYTES;
}
