/**
 * The queue of work for one device. As with a CUDA stream, work runs in order, and the host does not wait for it.
 * Dispatches collect in a batch, and each batch goes to the GPU as one submit. A submit has a cost on the host, so a
 * batch should be long, but not so long that the system takes the GPU for hung. The host waits only to read results, or
 * when it has run too far ahead.
 */
import type { AdapterClass } from "./adapter.ts";
import type { Pipeline } from "./compiler.ts";
import { withDeadline } from "./deadline.ts";
import { type Faults, HOW_TO_RESUME } from "./faults.ts";
import { collectGarbage } from "./garbage.ts";
import type { Receipts } from "./receipts.ts";
import { encodeTextureCopy, type TextureCopy } from "./texture-copy.ts";
import type { Uploads } from "./uploads.ts";

/** One kernel launch, or a part of a long one, with everything built, ready to be encoded any number of times. */
export interface Dispatch {
  name: string;
  /** The part of the model that it belongs to. */
  label: string;
  /** The `operation` of the launch that it was made from. This layer only hands it on to the profiler. */
  operation?: unknown;
  pipeline: Pipeline;
  bindGroup: GPUBindGroup;
  workgroups: number;
  /** The copies to make just before the dispatch. See texture-copy.ts. */
  textureCopies: readonly TextureCopy[];
  flops: number;
  bytes: number;
  timestampWrites?: GPUComputePassTimestampWrites;
}

export interface BufferRange {
  buffer: GPUBuffer;
  offset: number;
  size: number;
}

/** A copy of all of `from` to the start of `to`. WebGPU requires them to be in different buffers. */
export interface BufferCopy {
  from: BufferRange;
  to: BufferRange;
}

/** Some ranges that are read back through one staging buffer. Each is copied to its `start`, and they fill `bytes`. */
export interface ReadbackPage {
  staging: GPUBuffer;
  copies: (BufferRange & { start: number })[];
  bytes: number;
}

/** What the queue needs of a stopwatch. See stopwatch.ts. */
export interface DispatchTimer {
  /** Whether the queue should be drained before the next dispatch. */
  readonly isFull: boolean;
  /** Returns the dispatch as it is to be encoded. */
  start(dispatch: Dispatch): Dispatch;
  /** The queue calls this after each wait, when the timed dispatches have finished. */
  collect(): Promise<void>;
}

/** The work in one submit: about 100 ms on a slow adapter of each class. Windows resets a GPU that is busy for 2 s. */
const SUBMIT_FLOPS: Record<AdapterClass, number> = { software: 2e9, apple: 5e10, gpu: 2e10 };
/** One dispatch may be this many submits long. A tighter bound would leave a fast GPU with too few workgroups. */
const SUBMITS_PER_DISPATCH = 5;
/** Even the slowest adapter should finish a full submit in this time. */
const SUBMIT_SECONDS_AT_WORST = 5;
/** Some drivers compile a kernel only when it first runs. */
const FIRST_RUN_SECONDS = 2;
/** Moving a byte takes about as long as this many operations. */
const FLOPS_PER_BYTE = 8;
const MAX_COMMANDS_PER_SUBMIT = 256;
/** Too much queued work crashes phones, but each wait costs 11 ms in Deno and 100 ms in Firefox. */
export const MAX_SUBMITS_IN_FLIGHT = 64;
/** The encoders of this many submits hold a few megabytes. See garbage.ts. */
const SUBMITS_PER_COLLECTION = 1024;

const WORK_LOST =
  "The GPU reported work as done that it did not run, so its results were thrown away. Drivers drop work that takes " +
  `too long or runs out of memory. Close other programs that use the GPU, or use a smaller batch. ${HOW_TO_RESUME}`;

type Cost = Pick<Dispatch, "flops" | "bytes">;

function workOf({ flops, bytes }: Cost): number {
  return flops + FLOPS_PER_BYTE * bytes;
}

/** Orders dispatches, copies, uploads and readbacks, and cuts them into submits of bounded length and number. */
export class Queue {
  /**
   * `hostMs` is the time that the host took to encode and submit `timedDispatches`. Only submits to an idle device are
   * timed, since a busy one may block the host.
   */
  readonly counts = { dispatches: 0, submits: 0, waits: 0, timedDispatches: 0, hostMs: 0 };
  /** Wraps each wait for the GPU. `seconds` is a generous bound on the time that the queued work will take. */
  aroundWait: <T>(seconds: number, wait: () => Promise<T>) => Promise<T> = withDeadline;
  /** While one is set, it times every dispatch. */
  stopwatch: DispatchTimer | undefined;
  maxSubmitsInFlight = MAX_SUBMITS_IN_FLIGHT;
  private queued = { seconds: 0, commands: 0 };
  private readonly hasRun = new Set<Pipeline>();
  private batch: (Dispatch | BufferCopy)[] = [];
  private batchFlops = 0;
  private inFlight = 0;
  private submitsCollected = 0;

  constructor(
    private readonly device: GPUDevice,
    private readonly faults: Faults,
    private readonly receipts: Receipts,
    readonly uploads: Uploads,
    private readonly adapterClass: AdapterClass,
  ) {}

  /** Whether the caller should `drain` before it dispatches or copies more. */
  get isFull(): boolean {
    return this.inFlight >= this.maxSubmitsInFlight || this.uploads.hasBacklog || this.stopwatch?.isFull === true;
  }

  /** Whether anything has been dispatched or copied since the last wait. */
  get isBusy(): boolean {
    return this.queued.commands > 0;
  }

  /**
   * How many dispatches a launch must be cut into. A GPU cannot be interrupted during a dispatch, so the system resets
   * it if one runs too long.
   */
  partsFor(cost: Cost): number {
    return Math.ceil(workOf(cost) / (SUBMITS_PER_DISPATCH * SUBMIT_FLOPS[this.adapterClass]));
  }

  dispatch(dispatch: Dispatch): void {
    this.makeRoomFor(workOf(dispatch));
    this.batch.push(this.stopwatch?.start(dispatch) ?? dispatch);
    this.counts.dispatches++;
    if (!this.hasRun.has(dispatch.pipeline)) this.queued.seconds += FIRST_RUN_SECONDS;
    this.hasRun.add(dispatch.pipeline);
  }

  /** A copy joins the batch in order with the dispatches, so it costs no submit of its own. */
  copy(copy: BufferCopy): void {
    this.makeRoomFor(workOf({ flops: 0, bytes: 2 * copy.from.size }));
    this.batch.push(copy);
  }

  /** Uploads data to a buffer, after all the work queued so far. */
  write({ buffer, offset }: BufferRange, data: ArrayBufferView): void {
    this.flush(); // An upload would overtake work that is not submitted yet.
    const bytes = new Uint8Array(data.buffer as ArrayBuffer, data.byteOffset, data.byteLength);
    this.uploads.add({ buffer, offset, bytes });
  }

  /** Fills these textures, after all the work queued so far. */
  copyToTextures(copies: readonly TextureCopy[]): void {
    this.submit((encoder) => {
      for (const copy of copies) encodeTextureCopy(encoder, copy);
    });
  }

  /** Copies each page's ranges back to the host through its staging buffer, all in one wait. */
  async read(pages: readonly ReadbackPage[]): Promise<ArrayBuffer[]> {
    const encodeCopies = (encoder: GPUCommandEncoder): void => {
      for (const { staging, copies } of pages) {
        for (const { buffer, offset, start, size } of copies)
          encoder.copyBufferToBuffer(buffer, offset, staging, start, size);
      }
    };
    while (this.uploads.hasBacklog) await this.wait(); // Each wait makes room for more of it.
    await this.wait(encodeCopies, () => pages.map(({ staging, bytes }) => staging.mapAsync(GPUMapMode.READ, 0, bytes)));
    return pages.flatMap(({ staging, copies, bytes }) => {
      const mapped = staging.getMappedRange(0, bytes);
      const data = copies.map(({ start, size }) => mapped.slice(start, start + size));
      staging.unmap();
      return data;
    });
  }

  /** Submits the batch, and does not wait for it. */
  flush(): void {
    if (this.batch.length > 0) this.submit(() => {});
  }

  /** Resolves when the GPU has finished everything, like `torch.cuda.synchronize()`. It rejects if any work failed. */
  async drain(): Promise<void> {
    await this.read([]);
  }

  /** The last wait, before the device is destroyed. It does not go through `aroundWait`, whose owner may have stopped. */
  async finish(): Promise<void> {
    const confirm = this.submit((encoder) => this.receipts.request(encoder));
    await withDeadline(this.queued.seconds, () => this.faults.unlessLost(confirm));
  }

  /** After a fault, stops the submits that were lost from failing later waits too. See receipts.ts. */
  writeOffLostWork(): void {
    this.receipts.reset();
  }

  /**
   * Submits what is queued, with some last copies, and waits for that work and for the buffers that `map` maps for the
   * host to read. Even a wait with nothing to read maps a buffer, because on a lost device Deno rejects a mapping
   * cleanly, whereas `onSubmittedWorkDone` panics.
   */
  private async wait(
    encodeCopies?: (encoder: GPUCommandEncoder) => void,
    map?: () => Promise<unknown>[],
  ): Promise<void> {
    const confirm = this.submit((encoder) => {
      encodeCopies?.(encoder);
      return this.receipts.request(encoder);
    });
    const { seconds } = this.queued;
    this.queued = { seconds: 0, commands: 0 };
    this.counts.waits++;
    const start = async (): Promise<boolean> => {
      const waiting = Promise.all([confirm(), ...(map?.() ?? [])]);
      this.collectGarbageIfDue(); // Deno sleeps for 10 ms in every wait, so here it costs next to nothing.
      const [hasAllRun] = await waiting.catch((error: Error) => {
        throw new Error(`The GPU device is lost, or failed its work (${error.message}). ${HOW_TO_RESUME}`);
      });
      return hasAllRun;
    };
    // If the scopes know the cause of a failure, their error replaces the wait's.
    const hasAllRun = await this.aroundWait(seconds, () => this.faults.unlessLost(start)).finally(() =>
      this.faults.check(),
    );
    if (!hasAllRun) throw new Error(WORK_LOST);
    this.inFlight = 0;
    this.uploads.stageMore();
    await this.stopwatch?.collect();
  }

  /** Counts the next command's work, after submitting the batch if that command would make it too long. */
  private makeRoomFor(flops: number): void {
    const isLong = this.batchFlops + flops > SUBMIT_FLOPS[this.adapterClass];
    if (isLong || this.batch.length === MAX_COMMANDS_PER_SUBMIT) this.flush();
    this.batchFlops += flops;
    this.queued.seconds += (SUBMIT_SECONDS_AT_WORST * flops) / SUBMIT_FLOPS[this.adapterClass];
    this.queued.commands++;
  }

  private collectGarbageIfDue(): void {
    if (this.counts.submits < this.submitsCollected + SUBMITS_PER_COLLECTION) return;
    this.submitsCollected = this.counts.submits;
    collectGarbage();
  }

  private submit<T>(encodeCopies: (encoder: GPUCommandEncoder) => T): T {
    const { batch } = this;
    this.batch = [];
    this.batchFlops = 0;
    this.inFlight++;
    this.counts.submits++;
    const dispatches = batch.filter((command) => "pipeline" in command);
    const started = performance.now();
    const result = this.faults.watch(
      () => `a submit of ${[...new Set(dispatches.map(({ name }) => name))].join(", ") || "copies"}`,
      () => {
        const encoder = this.device.createCommandEncoder();
        encodeBatch(encoder, batch, this.receipts);
        const result = encodeCopies(encoder);
        this.device.queue.submit([encoder.finish()]);
        return result;
      },
    );
    if (this.inFlight === 1 && dispatches.length > 0) {
      this.counts.hostMs += performance.now() - started;
      this.counts.timedDispatches += dispatches.length;
    }
    return result;
  }
}

/**
 * Dispatches are recorded inside a compute pass. A pass costs far more than a dispatch, so a new one begins only where
 * a copy or a timestamp needs it.
 */
function encodeBatch(encoder: GPUCommandEncoder, batch: readonly (Dispatch | BufferCopy)[], receipts: Receipts): void {
  let pass: GPUComputePassEncoder | undefined;
  let isTimed = false;
  for (const command of batch) {
    if ("from" in command) {
      const { from, to } = command;
      pass?.end();
      pass = undefined;
      encoder.copyBufferToBuffer(from.buffer, from.offset, to.buffer, to.offset, from.size);
      continue;
    }
    const { pipeline, bindGroup, workgroups, textureCopies, timestampWrites } = command;
    isTimed = timestampWrites !== undefined;
    if (!pass || textureCopies.length > 0 || timestampWrites) {
      pass?.end();
      for (const copy of textureCopies) encodeTextureCopy(encoder, copy);
      pass = encoder.beginComputePass({ timestampWrites });
    }
    pass.setPipeline(pipeline.compiled as GPUComputePipeline);
    pass.setBindGroup(0, bindGroup);
    pass.dispatchWorkgroups(workgroups);
  }
  // The receipt stays out of a pass that is being timed.
  if (!pass || isTimed) {
    pass?.end();
    pass = encoder.beginComputePass();
  }
  receipts.sign(pass);
  pass.end();
}
