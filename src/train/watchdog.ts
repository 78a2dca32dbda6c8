/**
 * Tells a stalled rank from a slow one. Before each wait a rank says what it is waiting for: a peer, or GPU work that
 * could take so many seconds. When all have been silent for longer than that explains, one has stalled.
 */
import type { Pipeline, Queue } from "../gpu/queue.ts";
import type { Mailbox } from "../parallel/mailbox.ts";
import type { TurnTaking } from "../parallel/recorder.ts";

interface Status {
  seconds: number;
  /** A peer, or any other rank to give up its turn. */
  waitsFor?: number | "a turn";
}

const TICK_MS = 250;
/** Generous bounds. Starting covers loading the code and tracing the model. */
const START_SECONDS = 15;
const COMPILE_SECONDS = 2;

/** The rank's side. */
export class StatusReporter {
  constructor(
    private readonly port: MessagePort,
    queue: Queue,
    mailbox: Mailbox,
  ) {
    const compiled = new Set<Pipeline>();
    queue.aroundWait = ({ seconds, pipelines }, wait) => {
      // Some drivers compile a kernel only when it first runs.
      const before = compiled.size;
      for (const pipeline of pipelines) compiled.add(pipeline);
      return this.during({ seconds: seconds + COMPILE_SECONDS * (compiled.size - before) }, wait);
    };
    mailbox.listeners.add({
      receive: (peer, _, message) => this.during({ seconds: 0, waitsFor: peer }, () => message),
    });
  }

  /** Browsers compile every kernel before the first step, and all the ranks' kernels share a few cores. */
  compiling(pipelines: number, wait: () => Promise<void>): Promise<void> {
    return this.during({ seconds: COMPILE_SECONDS * pipelines }, wait);
  }

  reporting(turns: TurnTaking): TurnTaking {
    return {
      take: () => this.during({ seconds: 0, waitsFor: "a turn" }, () => turns.take()),
      give: () => turns.give(),
    };
  }

  /** The status goes first, since Deno blocks the whole thread while it waits for the GPU. */
  private during<T>(status: Status, wait: () => Promise<T>): Promise<T> {
    this.port.postMessage(status);
    return wait().finally(() => this.port.postMessage({ seconds: 0 } satisfies Status));
  }
}

export class Watchdog {
  private readonly statuses: Status[] = [];
  private readonly ports: MessagePort[] = [];
  /** Counted in ticks, not by the clock, so that the time a tab spends frozen is not held against its workers. */
  private silentTicks = 0;

  constructor(private readonly patienceSeconds: number) {}

  /** The port for the next rank to report on. */
  connect(): MessagePort {
    const { port1, port2 } = new MessageChannel();
    const rank = this.statuses.length;
    this.statuses.push({ seconds: START_SECONDS });
    port1.onmessage = ({ data }: MessageEvent<Status>) => {
      this.statuses[rank] = data;
      this.silentTicks = 0;
    };
    this.ports.push(port1);
    return port2;
  }

  /** Until the returned function is called, calls `onStall` if none of the `pending` ranks makes progress. */
  watch(pending: ReadonlySet<number>, onStall: (rank: number, seconds: number) => void): () => void {
    this.silentTicks = 0;
    const timer = setInterval(() => {
      const seconds = (++this.silentTicks * TICK_MS) / 1000;
      const explained = [...pending].reduce((sum, rank) => sum + this.statuses[rank].seconds, 0);
      if (seconds > this.patienceSeconds + explained) onStall(this.culprit([...pending]), seconds);
    }, TICK_MS);
    return () => clearInterval(timer);
  }

  close(): void {
    for (const port of this.ports) port.close();
  }

  /** A rank that is waiting for no other, or else one that died while it was and that others now wait for. */
  private culprit(pending: readonly number[]): number {
    const waits = pending.map((rank) => this.statuses[rank].waitsFor);
    return pending[waits.indexOf(undefined)] ?? waits.find((peer) => typeof peer === "number") ?? pending[0];
  }
}
