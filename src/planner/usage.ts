/**
 * How much of a program's buffers is really used. Shardlab's shapes are static, and some are sized for a case that hardly
 * ever comes. An engine on a cluster allocates as it goes, so a plan's time and its expected memory count less:
 *
 *   the tokens at the experts   There is room for the worst routing, in which every token picks this rank's experts. A
 *                               trained router is nearly even, which fills about 1 / ep of that.
 *   the tokens that are sent    Under sequence parallelism, an engine sends a token from only one tensor-parallel rank,
 *                               whereas here each of them sends it. So a token's rows count for 1 / tp.
 *   partial products            We cut every long sum into parts, to keep WebGPU's loops short. A library has no need to.
 */
import { type Launch, mover, type Program, readsOf, tensorsOf, writesOf } from "../graph/program.ts";
import { rowsOf, type Storage, type Tensor, widthOf } from "../graph/tensor.ts";
import type { Layout } from "../parallel/layout.ts";

export class Usage {
  /** The buffers at the experts, with the share of their rows that is filled. */
  private readonly filled = new Map<Storage, number>();
  /** The smaller storage that would do in place of each. */
  private readonly shrunk = new Map<Storage, Storage>();

  /** How many ranks share out the sending of a micro-batch's tokens. */
  readonly senders: number;

  /** `passes` are one micro-batch's. Without a `cluster`'s layout, they are Shardlab's own, and only empty rows are spared. */
  constructor(passes: readonly Program[], cluster?: Pick<Layout, "tp" | "sp">) {
    this.senders = cluster?.sp ? cluster.tp : 1;
    let tokenWidth = 0;
    const shrink = (x: Tensor, rowShare: number): void => {
      const bytes = Math.ceil((x.storage.bytes * rowShare) / (widthOf(x) === tokenWidth ? this.senders : 1));
      this.shrunk.set(x.storage, { ...x.storage, bytes });
    };
    const fill = (x: Tensor, rowShare: number): void => {
      this.filled.set(x.storage, rowShare);
      shrink(x, rowShare);
    };
    for (const instruction of passes.flat()) {
      if (instruction.kind === "collective" && instruction.op === "dispatch") {
        const [[sent], [arrived]] = [instruction.reads, instruction.writes];
        tokenWidth = widthOf(sent);
        shrink(sent, 1);
        fill(arrived, Math.min(1, rowsOf(sent) / rowsOf(arrived)));
      }
      if (instruction.kind === "collective" && instruction.op === "combine") shrink(instruction.writes[0], 1);
      if (instruction.kind !== "launch") continue;
      const isSplit = instruction.operation?.tunable === "matmul" && instruction.kernel.sizes.splits > 1;
      if (cluster && isSplit) shrink(writesOf(instruction)[0], 0);
      // What a kernel makes from a partly filled buffer is partly filled too, if it has as many rows.
      const input = readsOf(instruction).find(({ storage }) => this.filled.has(storage));
      for (const made of writesOf(instruction)) {
        if (input && !made.storage.isState && rowsOf(made) === rowsOf(input)) fill(made, this.shareOf(instruction));
      }
    }
  }

  get isWhole(): boolean {
    return this.shrunk.size === 0;
  }

  /** The share of its work that a launch does, since kernels skip the empty rows. */
  shareOf(launch: Launch): number {
    return Math.min(1, ...tensorsOf(launch).map(({ storage }) => this.filled.get(storage) ?? 1));
  }

  /** The share of a tensor's bytes that is in use. */
  bytesShareOf({ storage }: Tensor): number {
    return (this.shrunk.get(storage) ?? storage).bytes / storage.bytes;
  }

  /** The same passes in the smaller buffers, for the memory plan. */
  resized(passes: readonly Program[]): Program[] {
    const move = mover((storage) => this.shrunk.get(storage));
    return passes.map((pass) => pass.map(move));
  }
}
