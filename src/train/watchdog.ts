/**
 * Tells a stalled rank from a slow one. Before each wait a rank says what it is waiting for: a peer, or GPU work that
 * could take so many seconds. When all have been silent for longer than that explains, one has stalled.
 */
import type { Gpu } from "../gpu/gpu.ts";
import type { Mailbox } from "../parallel/mailbox.ts";

interface Status {
  seconds: number;
  waitsFor?: number;
}

const TICK_MS = 250;
/** Generous bounds. Starting covers loading the code and tracing the model. */
const START_SECONDS = 60;
const COMPILE_SECONDS = 2;

/** The rank's side. */
export function reportStatus(port: MessagePort, gpu: Gpu, mailbox: Mailbox): void {
  const say = (status: Status): void => port.postMessage(status);
  const compiled = new Set<GPUComputePipeline>();
  gpu.queue.onWait = ({ seconds, pipelines }) => {
    // Some drivers compile a kernel only when it first runs.
    const before = compiled.size;
    for (const pipeline of pipelines) compiled.add(pipeline);
    say({ seconds: seconds + COMPILE_SECONDS * (compiled.size - before) });
  };
  mailbox.listeners.add({
    receive(peer, _channel, message) {
      say({ seconds: 0, waitsFor: peer });
      return message.finally(() => say({ seconds: 0 }));
    },
  });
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
    const rank = this.statuses.push({ seconds: START_SECONDS }) - 1;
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

  /** Follows the waits to a rank that is waiting for nobody. */
  private culprit(pending: readonly number[]): number {
    let rank = pending[0];
    for (const _ of this.statuses) rank = this.statuses[rank].waitsFor ?? rank;
    return rank;
  }
}
