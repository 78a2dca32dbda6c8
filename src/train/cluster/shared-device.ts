/**
 * All the ranks of a run in one thread, on one device, which is `parallel.transport=shared`. A worker and a device for
 * each rank cost tens of megabytes each, and cannot exchange tensors without the host.
 *
 * The ranks are coroutines, and a lock makes them take turns. A request to a rank holds the lock from start to end,
 * except while the rank is blocked on a peer. So the device has one user at a time, and a rank's code is the same as if
 * it had the device to itself. parallel/transport/shared-transport.ts shows how their work interleaves.
 */
import type { Gpu } from "../../gpu/gpu.ts";
import { countWorkers } from "../../parallel/layout.ts";
import { type Block, Rendezvous } from "../../parallel/transport/rendezvous.ts";
import { SharedTransport } from "../../parallel/transport/shared-transport.ts";
import { Rank, type RankSetup } from "./rank.ts";
import { Turns } from "./turns.ts";
import type { StatusReporter } from "./watchdog.ts";

export class SharedDevice {
  private readonly lock = new Turns();
  private readonly rendezvous: Rendezvous;

  constructor(
    private readonly setup: RankSetup,
    gpu: Gpu,
  ) {
    const ranks = countWorkers(setup.recipe.parallel);
    // Every rank's uploads end a submit. So the ranks may queue as many as they could with a device each, up to a limit,
    // since too much queued work crashes phones.
    gpu.queue.maxSubmitsInFlight *= Math.min(ranks, 8);
    this.rendezvous = new Rendezvous(gpu, ranks);
  }

  async openRank(number: number, status: StatusReporter): Promise<Rank> {
    const { lock, rendezvous } = this;
    const { gpu } = rendezvous;
    // The device's waits are reported under the name of the rank that holds the lock.
    const takeTurn = async (): Promise<void> => {
      await lock.take();
      status.watch(gpu);
    };
    const block: Block = (peer, event) => {
      const resumed = status.waitingFor(peer, () => event.then(takeTurn));
      lock.give();
      return resumed;
    };
    const transport = new SharedTransport(rendezvous, number, block);
    await takeTurn();
    const rank = await Rank.load(this.setup, { number, gpu, transport, status }).finally(() => lock.give());

    const inTurn = async (request: () => unknown): Promise<unknown> => {
      await status.waitingFor("a turn", takeTurn);
      try {
        return await request();
      } finally {
        lock.give();
      }
    };
    return withCallsWrapped(rank, inTurn);
  }
}

/** The same rank, with every call of its methods, or of its state's, made through `around`. */
function withCallsWrapped<T extends object>(target: T, around: (call: () => unknown) => Promise<unknown>): T {
  return new Proxy(target, {
    get(_, key) {
      const member: unknown = Reflect.get(target, key);
      if (typeof member === "function") return (...args: unknown[]) => around(() => member.apply(target, args));
      return key === "state" ? withCallsWrapped(member as object, around) : member;
    },
  });
}
