import type { AdapterClass } from "./adapter.ts";
import type { Faults } from "./faults.ts";
import { encodeMirrorCopy, type MirrorCopy } from "./mirror.ts";
import type { Stopwatch } from "./stopwatch.ts";

/** Bind groups need only the layout, so they can be made while the shader compiles. */
export interface Pipeline {
  layout: GPUBindGroupLayout;
  compiled?: GPUComputePipeline;
}

/** One kernel launch with everything built, ready to be encoded any number of times. */
export interface Dispatch {
  name: string;
  /** The part of the model that it belongs to. */
  label: string;
  /** The `operation` of the launch that it was made from. This layer only hands it on to the profiler. */
  operation?: unknown;
  pipeline: Pipeline;
  bindGroup: GPUBindGroup;
  grid: readonly [number, number];
  mirrors: readonly MirrorCopy[];
  flops: number;
  bytes: number;
  timestampWrites?: GPUComputePassTimestampWrites;
}

export interface BufferRange {
  buffer: GPUBuffer;
  offset: number;
  size: number;
}

/** About 100 ms of work on a slow member of each class. Windows resets a GPU that is busy for 2 s. */
const SUBMIT_FLOPS: Record<AdapterClass, number> = { software: 2e9, apple: 5e10, gpu: 2e10 };
/** Even the slowest adapter should finish a full submit in this time. */
const SUBMIT_SECONDS_AT_WORST = 5;
/** Moving a byte takes about as long as this many operations. */
const FLOPS_PER_BYTE = 8;
const MAX_DISPATCHES_PER_SUBMIT = 256;
/** Too much queued work crashes phones, but each wait costs 11 ms in Deno and 100 ms in Firefox. */
export const MAX_SUBMITS_IN_FLIGHT = 64;

/** Orders dispatches, uploads and readbacks, and cuts them into submits of bounded length and number. */
export class Queue {
  /** `hostMs` encoded and submitted `timedDispatches`: those sent to an idle device, since a busy one may block a submit. */
  readonly counts = { dispatches: 0, submits: 0, waits: 0, timedDispatches: 0, hostMs: 0 };
  /** Wraps each wait, and hears of a generous bound on the work queued and of the pipelines in it. */
  aroundWait = (_work: Queue["queued"], wait: () => Promise<unknown>): Promise<unknown> => wait();
  /** While one is set, it times every dispatch. */
  stopwatch: Stopwatch | undefined;
  private queued = { seconds: 0, pipelines: new Set<Pipeline>() };
  private batch: Dispatch[] = [];
  private batchFlops = 0;
  private inFlight = 0;

  constructor(
    private readonly device: GPUDevice,
    private readonly faults: Faults,
    private readonly adapterClass: AdapterClass,
  ) {}

  /** Whether the caller should `drain` before adding more. */
  get isFull(): boolean {
    return this.inFlight >= MAX_SUBMITS_IN_FLIGHT || this.stopwatch?.isFull === true;
  }

  /** Whether anything has been dispatched since the last wait. */
  get isBusy(): boolean {
    return this.queued.pipelines.size > 0;
  }

  dispatch(dispatch: Dispatch): void {
    const flops = dispatch.flops + FLOPS_PER_BYTE * dispatch.bytes;
    const isLong = this.batchFlops + flops > SUBMIT_FLOPS[this.adapterClass];
    if (isLong || this.batch.length === MAX_DISPATCHES_PER_SUBMIT) this.flush();
    this.batch.push(this.stopwatch?.start(dispatch) ?? dispatch);
    this.batchFlops += flops;
    this.counts.dispatches++;
    this.queued.seconds += (SUBMIT_SECONDS_AT_WORST * flops) / SUBMIT_FLOPS[this.adapterClass];
    this.queued.pipelines.add(dispatch.pipeline);
  }

  write({ buffer, offset }: BufferRange, data: ArrayBufferView): void {
    if (data.byteLength === 0) return; // Deno panics on an empty upload.
    this.flush(); // An upload would overtake work that is not submitted yet.
    const bytes = new Uint8Array(data.buffer as ArrayBuffer, data.byteOffset, data.byteLength);
    this.faults.watch(
      () => `an upload to ${buffer.label}`,
      () => this.device.queue.writeBuffer(buffer, offset, bytes),
    );
  }

  /** Fills these textures, after all the work queued so far. */
  copyToMirrors(copies: readonly MirrorCopy[]): void {
    this.submit((encoder) => {
      for (const copy of copies) encodeMirrorCopy(encoder, copy);
    });
  }

  /** Copies each page's ranges back to the host through its staging buffer, all in one wait. */
  async read(pages: readonly { ranges: readonly BufferRange[]; staging: GPUBuffer }[]): Promise<ArrayBuffer[]> {
    const laidOut = pages.map(({ ranges, staging }) => {
      let end = 0;
      const copies = ranges.map((range) => {
        end += range.size;
        return { ...range, start: end - range.size };
      });
      return { staging, copies, end };
    });
    this.submit((encoder) => {
      for (const { staging, copies } of laidOut) {
        for (const { buffer, offset, start, size } of copies)
          encoder.copyBufferToBuffer(buffer, offset, staging, start, size);
      }
    });
    await this.wait(() => Promise.all(laidOut.map(({ staging, end }) => staging.mapAsync(GPUMapMode.READ, 0, end))));
    return laidOut.flatMap(({ staging, copies, end }) => {
      const mapped = staging.getMappedRange(0, end);
      const data = copies.map(({ start, size }) => mapped.slice(start, start + size));
      staging.unmap();
      return data;
    });
  }

  flush(): void {
    if (this.batch.length > 0) this.submit();
  }

  /** Resolves when the GPU has finished everything, and rejects if any of it failed. */
  async drain(): Promise<void> {
    this.flush();
    await this.wait(() => this.device.queue.onSubmittedWorkDone());
  }

  private async wait(start: () => Promise<unknown>): Promise<void> {
    this.counts.waits++;
    const work = this.queued;
    this.queued = { seconds: 0, pipelines: new Set() };
    await this.aroundWait(work, start)
      .catch((error: Error) =>
        Promise.reject(new Error(`The GPU device is lost, or failed its work: ${error.message}`)),
      )
      .finally(() => this.faults.check()); // If the scopes know the cause, their error replaces that one.
    this.inFlight = 0;
    await this.stopwatch?.collect();
  }

  private submit(encodeCopies?: (encoder: GPUCommandEncoder) => void): void {
    const { batch } = this;
    this.batch = [];
    this.batchFlops = 0;
    this.inFlight++;
    this.counts.submits++;
    const started = performance.now();
    this.faults.watch(
      () => `a submit of ${[...new Set(batch.map(({ name }) => name))].join(", ") || "copies"}`,
      () => {
        const encoder = this.device.createCommandEncoder();
        encodeDispatches(encoder, batch);
        encodeCopies?.(encoder);
        this.device.queue.submit([encoder.finish()]);
      },
    );
    if (this.inFlight > 1 || batch.length === 0) return;
    this.counts.hostMs += performance.now() - started;
    this.counts.timedDispatches += batch.length;
  }
}

/** A pass costs far more than a dispatch, so a new one begins only where a copy or a timestamp needs it. */
function encodeDispatches(encoder: GPUCommandEncoder, dispatches: readonly Dispatch[]): void {
  let pass: GPUComputePassEncoder | undefined;
  for (const { pipeline, bindGroup, grid, mirrors, timestampWrites } of dispatches) {
    if (!pass || mirrors.length > 0 || timestampWrites) {
      pass?.end();
      for (const mirror of mirrors) encodeMirrorCopy(encoder, mirror);
      pass = encoder.beginComputePass({ timestampWrites });
    }
    pass.setPipeline(pipeline.compiled as GPUComputePipeline);
    pass.setBindGroup(0, bindGroup);
    pass.dispatchWorkgroups(grid[0], grid[1]);
  }
  pass?.end();
}
