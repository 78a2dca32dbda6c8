/**
 * The way to a GPU through WebGPU. For a reader who knows CUDA, WebGPU's words are:
 *
 *   adapter      a physical GPU, or a program that stands in for one on the CPU
 *   device       one connection to an adapter, which owns buffers, like a CUDA context
 *   shader       a kernel's source code, in the language WGSL
 *   pipeline     a compiled shader
 *   bind group   the buffers that are a kernel's arguments. Each one is a binding, and has a size limit.
 *   dispatch     a kernel launch, over a grid of workgroups, which are CUDA's thread blocks
 *   submit       a batch of dispatches and copies that is sent to the device's queue, which is like a CUDA stream
 */
import { type AdapterSummary, deviceFeatures, requestAdapter, summarize } from "./adapter.ts";
import { Compiler, type Pipeline } from "./compiler.ts";
import { Faults } from "./faults.ts";
import { type BufferRange, Queue, type ReadbackPage } from "./queue.ts";
import { Receipts } from "./receipts.ts";
import { atShutdown } from "./shutdown.ts";
import { TEXTURE_FORMATS, TEXTURE_WIDTH, type TexelBytes } from "./texture-copy.ts";
import { Uploads } from "./uploads.ts";

/** WebGPU's default alignment for the offset of a binding. */
export const BINDING_ALIGNMENT = 256;

/** One device and what has been created on it. */
export class Gpu {
  readonly queue: Queue;
  readonly compiler: Compiler;
  /**
   * Counts what has been created. `bytes` covers the memory of tensors, and leaves out uniforms and staging buffers.
   */
  readonly created = { bytes: 0, buffers: 0, bindGroups: 0 };
  private readonly faults: Faults;
  private readonly staging: GPUBuffer[] = [];
  private readonly cancelShutdown = atShutdown(() => this.close());

  private constructor(
    readonly device: GPUDevice,
    readonly adapter: AdapterSummary,
    receipts: Receipts,
    sharers: number,
  ) {
    this.faults = new Faults(device);
    this.compiler = new Compiler(device, this.faults);
    this.queue = new Queue(device, this.faults, receipts, new Uploads(device, this.faults, sharers), adapter.class);
  }

  /**
   * Opens a device at WebGPU's default limits. "largest" raises the buffer sizes, and only those, to the adapter's.
   * `sharers` is the number of devices, this one included, that will use the card at once.
   */
  static async open(buffers: "default" | "largest" = "default", sharers = 1): Promise<Gpu> {
    const adapter = await requestAdapter();
    const { maxBufferSize, maxStorageBufferBindingSize } = adapter.limits;
    const requiredLimits = buffers === "largest" ? { maxBufferSize, maxStorageBufferBindingSize } : undefined;
    const device = await adapter.requestDevice({ requiredLimits, requiredFeatures: deviceFeatures(adapter) });
    return new Gpu(device, await summarize(adapter, device), await Receipts.on(device), sharers);
  }

  /**
   * A buffer of zeros. "storage" holds tensors, "uniform" holds kernels' parameters, and "staging" is the only kind
   * that the host can read, so readbacks pass through it.
   */
  createBuffer(label: string, size: number, kind: "storage" | "uniform" | "staging" = "storage"): GPUBuffer {
    const { STORAGE, UNIFORM, MAP_READ, COPY_SRC, COPY_DST } = GPUBufferUsage;
    const usage = { storage: STORAGE | COPY_SRC, uniform: UNIFORM, staging: MAP_READ }[kind] | COPY_DST;
    if (kind === "storage") this.created.bytes += size;
    this.created.buffers++;
    return this.faults.watch(`the buffer for ${label}`, () => this.device.createBuffer({ label, size, usage }));
  }

  /** A texture for texture copies. `bytes` must come from `textureBytes`. */
  createTexture(bytes: number, texelBytes: TexelBytes): GPUTexture {
    const usage = GPUTextureUsage.STORAGE_BINDING | GPUTextureUsage.COPY_DST;
    const [label, format] = ["a texture copy", TEXTURE_FORMATS[texelBytes]];
    const size = [TEXTURE_WIDTH, bytes / texelBytes / TEXTURE_WIDTH];
    this.created.bytes += bytes;
    this.created.buffers++;
    return this.faults.watch(label, () => this.device.createTexture({ label, size, format, usage }));
  }

  bindGroup(name: string, { layout }: Pipeline, resources: readonly (BufferRange | GPUTexture)[]): GPUBindGroup {
    this.created.bindGroups++;
    const entries = resources.map((item, binding) => ({
      binding,
      resource: "buffer" in item ? item : item.createView(),
    }));
    return this.faults.watch(`the operands of the kernel ${name}`, () =>
      this.device.createBindGroup({ label: name, layout, entries }),
    );
  }

  /** Reads all the ranges back to the host, with one wait. Only one read may be under way at a time. */
  async read(ranges: readonly BufferRange[]): Promise<ArrayBuffer[]> {
    if (ranges.length === 0) return [];
    // Together the ranges may be more than one staging buffer can hold, so they are dealt into pages.
    const pages: Omit<ReadbackPage, "staging">[] = [];
    for (const range of ranges) {
      const last = pages.at(-1);
      if (!last || last.bytes + range.size > this.adapter.maxBindingBytes) pages.push({ copies: [], bytes: 0 });
      const page = pages[pages.length - 1];
      page.copies.push({ ...range, start: page.bytes });
      page.bytes += range.size;
    }
    for (const [index, { bytes }] of pages.entries()) {
      if (this.staging[index]?.size >= bytes) continue;
      this.staging[index]?.destroy();
      this.staging[index] = this.createBuffer("readbacks", bytes, "staging");
    }
    return await this.queue.read(pages.map((page, index) => ({ ...page, staging: this.staging[index] })));
  }

  /** Throws if anything created or submitted so far has failed. It does not wait for the GPU. */
  async check(): Promise<void> {
    await this.compiler.finish();
    await this.faults.check();
  }

  /** Makes a failed device usable for unrelated work. What its buffers hold can no longer be trusted. */
  async recover(): Promise<void> {
    await this.queue.drain().catch(() => {});
    for (const buffer of this.staging) if (buffer.mapState !== "unmapped") buffer.unmap();
    this.queue.writeOffLostWork();
    this.faults.clear();
  }

  async close(): Promise<void> {
    this.cancelShutdown();
    // Deno can hang when a device is destroyed with work outstanding. Any fault has been reported already.
    await this.queue.finish().catch(() => {});
    this.device.destroy();
  }
}
