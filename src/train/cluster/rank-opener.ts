/**
 * Opens the ranks that run in this thread, and keeps track of their devices and ports. A worker's are freed when the
 * worker ends. The calling thread lives on, so there they must be closed one by one, or the program would never exit.
 */
import { type ProxyMarked, proxy } from "comlink";
import { Gpu } from "../../gpu/gpu.ts";
import { countWorkers } from "../../parallel/layout.ts";
import { Mailbox } from "../../parallel/transport/mailbox.ts";
import { WorkerTransport } from "../../parallel/transport/worker-transport.ts";
import { Rank, type RankLines, type RankSetup } from "./rank.ts";
import { SharedDevice } from "./shared-device.ts";
import { StatusReporter } from "./watchdog.ts";

/** A device that has not finished its work by then has stalled, and is destroyed without waiting. */
const CLOSING_MS = 3000;

export class RankOpener {
  private readonly devices: Promise<Gpu>[] = [];
  private readonly reporters: StatusReporter[] = [];
  private readonly ports: MessagePort[] = [];
  private sharedDevice: Promise<SharedDevice> | undefined;
  private isClosed = false;

  /** Opens a rank with a device of its own. */
  async open(setup: RankSetup, { rank: number, peers, watchdog }: RankLines): Promise<Rank & ProxyMarked> {
    const [mailbox, status] = [new Mailbox(number, peers), this.reporterOn(watchdog)];
    this.ports.push(...peers.values());
    mailbox.aroundReceive = (peer, message) => status.waitingFor(peer, () => message);
    const gpu = await this.openDevice(countWorkers(setup.recipe.parallel));
    status.watch(gpu);
    return proxy(await Rank.load(setup, { number, gpu, transport: new WorkerTransport(gpu, mailbox), status }));
  }

  /** Opens a rank on the one device that all such ranks share. */
  async openShared(setup: RankSetup, { rank, watchdog }: Omit<RankLines, "peers">): Promise<Rank & ProxyMarked> {
    const status = this.reporterOn(watchdog);
    this.sharedDevice ??= this.openDevice(1).then((gpu) => new SharedDevice(setup, gpu));
    return proxy(await (await this.sharedDevice).openRank(rank, status));
  }

  /** Stops each rank at its next wait, and frees what it holds. */
  async close(): Promise<void> {
    this.isClosed = true;
    for (const reporter of this.reporters) reporter.stop();
    for (const port of this.ports) port.close();
    await Promise.allSettled(this.devices.map(async (opening) => closeInTime(await opening)));
  }

  private reporterOn(watchdog: MessagePort): StatusReporter {
    const reporter = new StatusReporter(watchdog);
    this.reporters.push(reporter);
    return reporter;
  }

  private async openDevice(sharers: number): Promise<Gpu> {
    const opening = Gpu.open("largest", sharers);
    this.devices.push(opening);
    const gpu = await opening;
    if (this.isClosed) throw new Error("The run ended while this rank's device was opening.");
    return gpu;
  }
}

async function closeInTime(gpu: Gpu): Promise<void> {
  const timer = setTimeout(() => gpu.device.destroy(), CLOSING_MS);
  await gpu.close().finally(() => clearTimeout(timer));
}
