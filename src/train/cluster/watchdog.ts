/**
 * Tells a stalled rank from a slow one. Before each wait a rank says what it is waiting for: a peer, or a compiler or
 * GPU work that could take so many seconds. When all have been silent for longer than that explains, one has stalled.
 */
import type { CompileProgress } from "../../gpu/compiler.ts";
import { describeUnfinished } from "../../gpu/deadline.ts";
import type { Gpu } from "../../gpu/gpu.ts";
import type { TurnTaking } from "../../parallel/transport/recorder.ts";
import { sum } from "../../util/math.ts";

interface Status {
  seconds: number;
  /** A peer, or any other rank to give up its turn. */
  waitsFor?: number | "a turn";
  isOnGpu?: boolean;
  compiling?: CompileProgress;
  /** A kernel has been replaced by a simpler one. */
  fallback?: string;
}

/** Hears what the ranks' shader compilers are doing. */
export interface CompileListener {
  /** The counts are over all the ranks. The last report has `done` equal to `total`. */
  onCompiling?(progress: CompileProgress): void;
  /** Hears that the driver could not compile a kernel, and what runs instead. */
  onFallback?(warning: string): void;
}

const TICK_MS = 250;
/** Generous bounds. Starting covers loading the code and tracing the model. */
const START_SECONDS = 15;
/** For one kernel. All the ranks' kernels share a few cores. */
const COMPILE_SECONDS = 60;

/** Runs in each rank's thread, and tells the watchdog what the rank is waiting for. */
export class StatusReporter {
  /** With overlap, a rank may wait for a message and for its GPU at once. */
  private readonly waits = new Set<Status>();
  private isStopped = false;

  constructor(private readonly port: MessagePort) {}

  /** From now on, the device's waits and compiling are reported as this rank's. */
  watch({ queue, compiler }: Gpu): void {
    queue.aroundWait = (seconds, wait) => this.during({ seconds, isOnGpu: true }, wait);
    compiler.onProgress = (compiling) =>
      this.post({ seconds: compiling.done < compiling.total ? COMPILE_SECONDS : 0, compiling });
  }

  waitingFor<T>(waitsFor: Status["waitsFor"], wait: () => Promise<T>): Promise<T> {
    return this.during({ seconds: 0, waitsFor }, wait);
  }

  /** After a fallback the rank traces its programs again, which takes as long as starting does. */
  fellBack(warning: string): void {
    this.post({ seconds: START_SECONDS, fallback: warning });
  }

  reporting(turns: TurnTaking): TurnTaking {
    return {
      take: () => this.waitingFor("a turn", () => turns.take()),
      give: () => turns.give(),
    };
  }

  /**
   * From now on no wait of this rank ever ends, so the rank stops at its next one, as if its thread had been terminated.
   * Making the waits fail instead would raise errors in work that nothing is waiting for any more.
   */
  stop(): void {
    this.isStopped = true;
    this.port.close();
  }

  /** The status goes first, since Deno blocks the whole thread while it waits for the GPU. */
  private during<T>(status: Status, wait: () => Promise<T>): Promise<T> {
    const postLongest = (): void =>
      this.post([...this.waits].sort((a, b) => b.seconds - a.seconds)[0] ?? { seconds: 0 });
    this.waits.add(status);
    postLongest();
    return wait().finally(() => {
      this.waits.delete(status);
      postLongest();
      return this.isStopped ? new Promise(() => {}) : undefined;
    });
  }

  private post(status: Status): void {
    if (!this.isStopped) this.port.postMessage(status);
  }
}

/** Runs beside the cluster, and hears from every rank. */
export class Watchdog {
  private readonly statuses: Status[] = [];
  private readonly ports: MessagePort[] = [];
  /**
   * Counted in ticks, not by the clock. So the time that a tab spends frozen is not held against its workers, nor the
   * time that ranks in this thread keep it busy, during which their reports cannot arrive.
   */
  private silentTicks = 0;
  /** Each rank's progress in compiling, since the last time that all had finished. */
  private readonly compiles = new Map<number, CompileProgress>();
  /** Ranks have the same kernels, so each would give the same warnings. */
  private readonly fallbacks = new Set<string>();

  constructor(
    private readonly patienceSeconds: number,
    private readonly listener: CompileListener = {},
  ) {}

  /** The port for the next rank to report on. */
  connect(): MessagePort {
    const { port1, port2 } = new MessageChannel();
    const rank = this.statuses.length;
    this.statuses.push({ seconds: START_SECONDS });
    port1.onmessage = ({ data }: MessageEvent<Status>) => {
      this.statuses[rank] = data;
      this.silentTicks = 0;
      if (data.compiling) this.noteCompiling(rank, data.compiling);
      if (data.fallback) this.noteFallback(data.fallback);
    };
    this.ports.push(port1);
    return port2;
  }

  /** Until the returned function is called, calls `onStall` if none of the `pending` ranks makes progress. */
  watch(pending: ReadonlySet<number>, onStall: (rank: number, error: Error) => void): () => void {
    this.silentTicks = 0;
    const timer = setInterval(() => {
      const seconds = (++this.silentTicks * TICK_MS) / 1000;
      const explained = sum([...pending].map((rank) => this.statuses[rank].seconds));
      if (seconds <= this.patienceSeconds + explained) return;
      const rank = this.culprit([...pending]);
      onStall(
        rank,
        new Error(`${describeStall(this.statuses[rank], seconds)} If it is only slow, raise trainer.stallSeconds.`),
      );
    }, TICK_MS);
    return () => clearInterval(timer);
  }

  close(): void {
    for (const port of this.ports) port.close();
  }

  private noteCompiling(rank: number, progress: CompileProgress): void {
    const all = [...this.compiles.set(rank, progress).values()];
    const [done, total] = [sum(all.map(({ done }) => done)), sum(all.map(({ total }) => total))];
    if (done === total) this.compiles.clear();
    this.listener.onCompiling?.({ done, total });
  }

  private noteFallback(warning: string): void {
    if (!this.fallbacks.has(warning)) this.listener.onFallback?.(warning);
    this.fallbacks.add(warning);
  }

  /**
   * Blames a rank that waits for no other. If all are waiting, one has died in its wait, so an awaited rank is blamed.
   */
  private culprit(pending: readonly number[]): number {
    const waits = pending.map((rank) => this.statuses[rank].waitsFor);
    return pending[waits.indexOf(undefined)] ?? waits.find((peer) => typeof peer === "number") ?? pending[0];
  }
}

function describeStall({ isOnGpu, compiling }: Status, seconds: number): string {
  if (isOnGpu) return describeUnfinished(seconds);
  const subject = compiling && compiling.done < compiling.total ? "The driver's shader compiler" : "It";
  return `${subject} has made no progress for ${Math.round(seconds)} s.`;
}
