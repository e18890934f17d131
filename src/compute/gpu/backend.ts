import { sliced } from '../../checkpoint/view.ts';
import { BitpressError } from '../../runtime/errors.ts';
import { sum } from '../../runtime/sizes.ts';
import type { Allocation, Backend, Device } from '../device.ts';
import { type Matrix, rowsIn, runsOf } from '../matrix.ts';
import type { Load, Step } from '../primitives.ts';
import { type Gpu, Usage } from './adapter.ts';
import { type Dispatch, productDispatch, rowDispatch } from './dispatches.ts';

/** Weights are uploaded again for each batch, so a batch is as large as memory allows, up to this. */
export const GPU_TOKENS = 32768;
/** WebGPU's alignment for the arguments of a call. */
const CALL_WORDS = 64;
const CALLS_A_SUBMIT = 256;
/** Uploads wait in the driver's memory until the GPU reaches them, so few may be ahead of it. */
const UPLOADS_AHEAD = 4;

export const largestGpuMatrix = ({ device: { limits } }: Gpu) =>
  Math.floor(Math.min(limits.maxStorageBufferBindingSize, limits.maxBufferSize) / 4) - 128;

/** WGSL kernels through WebGPU. Each allocation is a buffer; `decoder` turns views into floats on the CPU. */
export class GpuBackend implements Backend {
  readonly name: string;
  readonly capacity: number;
  readonly rounds: boolean;
  readonly #gpu: Gpu;
  readonly #decoder: Device;
  readonly #signal: AbortSignal;
  readonly #pipelines = new Map<string, GPUComputePipeline>();
  readonly #live = new Map<number, GPUBuffer>();
  readonly #spare: GPUBuffer[] = [];
  readonly #calls: GPUBuffer;
  readonly #uploads: Promise<unknown>[] = [];
  #waiting: { dispatch: Dispatch; buffers: GPUBuffer[] }[] = [];
  #download: GPUBuffer | undefined;
  #failure: string | undefined;

  constructor(gpu: Gpu, capacity: number, decoder: Device, signal: AbortSignal) {
    this.name = `GPU (${gpu.name})`;
    this.capacity = capacity;
    this.rounds = !!gpu.unit;
    [this.#gpu, this.#decoder, this.#signal] = [gpu, decoder, signal];
    const { device } = gpu;
    this.#calls = device.createBuffer({
      size: 4 * CALL_WORDS * CALLS_A_SUBMIT,
      usage: Usage.uniform | Usage.copyTarget,
    });
    void device.lost.then(({ message }) => {
      this.#failure ??= message || 'the device was lost';
    });
    device.addEventListener('uncapturederror', (event) => {
      this.#failure ??= (event as GPUUncapturedErrorEvent).error.message;
    });
  }

  /** Waits for something that a lost device makes fail, or end early. */
  async #checked(pending: Promise<unknown> | undefined): Promise<void> {
    await pending?.catch((error) => {
      this.#failure ??= String(error.message);
    });
    this.#signal.throwIfAborted();
    if (this.#failure === undefined) return;
    throw new BitpressError(
      'system',
      `The ${this.name} failed: ${this.#failure.trim()}\nRun the same command again to resume, with --device cpu or a smaller --memory if it fails again.`,
    );
  }

  #allocate({ block, floats }: Allocation): void {
    for (const [start, buffer] of this.#live) if (start >= block && this.#live.delete(start)) this.#spare.push(buffer);
    const size = 4 * floats;
    const fitting = this.#spare.findLastIndex((buffer) => buffer.size === size);
    if (fitting < 0 && 4 * block + size + sum(this.#spare, (buffer) => buffer.size) > 4 * this.capacity) {
      this.#submit();
      for (const buffer of this.#spare.splice(0)) buffer.destroy();
    }
    const [reused] = fitting < 0 ? [] : this.#spare.splice(fitting, 1);
    const usage = Usage.storage | Usage.copySource | Usage.copyTarget;
    this.#live.set(block, reused ?? this.#gpu.device.createBuffer({ size, usage }));
  }

  #bufferOf({ block }: Matrix): GPUBuffer {
    return this.#live.get(block) as GPUBuffer;
  }

  #submit(): void {
    if (this.#waiting.length === 0) return;
    const { device } = this.#gpu;
    const words = new Uint32Array(CALL_WORDS * this.#waiting.length);
    const encoder = device.createCommandEncoder();
    const pass = encoder.beginComputePass();
    for (const [index, { dispatch, buffers }] of this.#waiting.entries()) {
      const pipeline = this.#pipelines.getOrInsertComputed(dispatch.key, () =>
        device.createComputePipeline({
          layout: 'auto',
          compute: { module: device.createShaderModule({ code: dispatch.code() }) },
        }),
      );
      words.set(dispatch.words, CALL_WORDS * index);
      const call = { buffer: this.#calls, offset: 4 * CALL_WORDS * index, size: 4 * CALL_WORDS };
      const entries = [call, ...buffers.map((buffer) => ({ buffer }))].map((resource, binding) => ({
        binding,
        resource,
      }));
      pass.setPipeline(pipeline);
      pass.setBindGroup(0, device.createBindGroup({ layout: pipeline.getBindGroupLayout(0), entries }));
      pass.dispatchWorkgroups(...dispatch.groups);
    }
    pass.end();
    device.queue.writeBuffer(this.#calls, 0, words);
    device.queue.submit([encoder.finish()]);
    this.#waiting = [];
  }

  async #load({ out, view }: Load): Promise<void> {
    if (view.kind === 'values') return this.write(out, view.values);
    this.#submit();
    const height = Math.floor((this.#decoder.backend.capacity - 128) / view.columns);
    for (const [first, rows] of runsOf(view.rows, height)) {
      using _ = this.#decoder.scope();
      await this.write(
        rowsIn(out, first, rows),
        await this.#decoder.read(this.#decoder.load(sliced(view, first, rows))),
      );
    }
  }

  async run(steps: readonly (Step | Allocation)[]): Promise<void> {
    for (const step of steps) {
      if (step.kind === 'allocate') this.#allocate(step);
      else if (step.kind === 'load') await this.#load(step);
      else {
        const dispatch = step.kind === 'rows' ? rowDispatch(step) : productDispatch(step, this.#gpu.unit);
        this.#waiting.push({ dispatch, buffers: dispatch.matrices.map((matrix) => this.#bufferOf(matrix)) });
        if (this.#waiting.length === CALLS_A_SUBMIT) this.#submit();
      }
    }
    this.#submit();
  }

  async read(matrix: Matrix): Promise<Float32Array> {
    const { device } = this.#gpu;
    const size = 4 * matrix.rows * matrix.columns;
    this.#download?.unmap();
    if (!this.#download || this.#download.size < size) {
      this.#download?.destroy();
      this.#download = device.createBuffer({ size, usage: Usage.mapRead | Usage.copyTarget });
    }
    const encoder = device.createCommandEncoder();
    encoder.copyBufferToBuffer(this.#bufferOf(matrix), 4 * matrix.offset, this.#download, 0, size);
    device.queue.submit([encoder.finish()]);
    await this.#checked(this.#download.mapAsync(Usage.mapRead, 0, size));
    return new Float32Array(this.#download.getMappedRange(0, size));
  }

  async write(matrix: Matrix, values: Float32Array): Promise<void> {
    const { queue } = this.#gpu.device;
    this.#submit();
    queue.writeBuffer(this.#bufferOf(matrix), 4 * matrix.offset, values as Float32Array<ArrayBuffer>);
    if (values.length < 1 << 16) return;
    queue.submit([]);
    this.#uploads.push(queue.onSubmittedWorkDone().catch(() => {}));
    if (this.#uploads.length > UPLOADS_AHEAD) await this.#checked(this.#uploads.shift());
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await Promise.all(this.#uploads);
    this.#gpu.device.destroy();
  }
}
