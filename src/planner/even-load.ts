/**
 * What expert parallelism's buffers hold when tokens spread evenly over the experts.
 *
 * Shardlab's shapes are static, so a rank has room for the worst routing, in which every token picks its experts. An
 * engine on a cluster allocates as the tokens arrive, and a trained router is nearly even. So a plan also counts each of
 * those buffers at the share that an even load fills, which is about 1 / ep.
 *
 * Under sequence parallelism, such an engine also sends a token from only one tensor-parallel rank, whereas here each of
 * them sends it. So the tokens' rows, though not the experts' inner activations, count for 1 / tp.
 */
import { type Launch, mover, type Program, readsOf, tensorsOf, writesOf } from "../graph/program.ts";
import { rowsOf, type Storage, type Tensor, widthOf } from "../graph/tensor.ts";

export class EvenLoad {
  /** The buffers at the experts, with the share of their rows that is filled. */
  private readonly filled = new Map<Storage, number>();
  /** The storage that would replace each of those, and each that is sent to them. */
  private readonly shrunk = new Map<Storage, Storage>();

  /** `passes` are one micro-batch's. `senders` is the number of ranks that would share out the sending of its tokens. */
  constructor(
    passes: readonly Program[],
    readonly senders = 1,
  ) {
    let tokenWidth = 0;
    const shrink = (x: Tensor, rowShare: number): void => {
      const bytes = Math.ceil((x.storage.bytes * rowShare) / (widthOf(x) === tokenWidth ? senders : 1));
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
      // What a kernel makes from a partly filled buffer is partly filled too, if it has as many rows.
      const input = readsOf(instruction).find(({ storage }) => this.filled.has(storage));
      for (const made of writesOf(instruction)) {
        if (input && !made.storage.isState && rowsOf(made) === rowsOf(input)) fill(made, this.shareOf(instruction));
      }
    }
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
