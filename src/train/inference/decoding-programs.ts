/**
 * The programs of generation. Under a causal mask, a token's keys and values do not depend on later tokens. So each
 * layer stores them in a KV cache, and a new token costs one token's forward pass rather than the whole text's.
 *
 *   prefill   [chunk] prompt tokens ─► their keys and values in the cache
 *   decode    [1] newest token      ─► its keys and values in the cache, and logits [1, vocab]
 *   sample    logits                ─► the next token
 *
 * Prefill has many rows for each weight that it reads, so arithmetic limits its speed. Decode has one, so memory
 * bandwidth does. The model's code is the same as in training: `withKvCache` wraps its attention from outside. Tracing
 * these programs needs no device.
 */

import type { Mask } from "../../graph/ops/attention.ts";
import { appendToken, joinLogits, type SamplingMethod, sampleTokens } from "../../graph/ops/sampling.ts";
import { fuseAdditions } from "../../graph/passes/fuse.ts";
import { hoisted } from "../../graph/passes/hoist.ts";
import { pruned } from "../../graph/passes/prune.ts";
import type { Primitives } from "../../graph/primitives.ts";
import { type Instruction, mover, type Program, writesOf } from "../../graph/program.ts";
import { rowsOf, state, type Tensor, widthOf } from "../../graph/tensor.ts";
import { labelled, launch, trace } from "../../graph/trace.ts";
import { placeRowsKernel } from "../../kernels/copy/kernel.ts";
import type { Tuning } from "../../kernels/tuning.ts";
import type { BatchShape, CommonConfig } from "../../models/architecture.ts";
import { type Conditioning, paddedLength } from "../../tasks/generation.ts";
import { range } from "../../util/math.ts";
import { Blocks, wholeBatchShape } from "../blocks.ts";
import { MAX_BURST } from "./bursts.ts";

/** A prefill chunk reads every weight once, so a large chunk costs less for each token. This many tokens fill a GPU. */
const LARGEST_CHUNK = 512;
/** A CPU pays in full for a chunk's padding, whereas a GPU has lanes to spare. */
const SMALLEST_CHUNK = { software: 16, apple: 64, gpu: 64 };
/** A chunk that would be emptier than this is halved. */
const LEAST_FILL = 0.75;
const LARGEST_CHUNK_WITH_CONDITIONING = 128;

/**
 * A program in two parts. The work that depends only on the conditioning sequence, such as running an encoder, is
 * hoisted into `once`, which runs once for each sequence. `each` runs for every chunk or token.
 */
export interface Pass<Part = Program> {
  once: Part;
  each: Part;
}

export class DecodingPrograms {
  /** The token that the next decoding step takes. The sampler writes it, so it need not pass through the host. */
  readonly token = state("the newest token", [1], "u32");
  /** The temperature, the top-p and the random number of the next draw. */
  readonly draw = state("the next draw", [1, 3]);
  /** A count, and the tokens that have been drawn since the last readback. */
  readonly drawn = state("the drawn tokens", [1 + MAX_BURST], "u32");
  private readonly model: Blocks;

  constructor(
    config: CommonConfig,
    primitives: Primitives,
    private readonly tuning: Tuning,
    private readonly capacity: number,
  ) {
    this.model = new Blocks(config, withKvCache(primitives, capacity));
  }

  /** The chunks in which prefill takes so many tokens. They are powers of two, so a few programs serve any prompt. */
  chunkSizes(tokens: number, conditioning?: Conditioning): number[] {
    const smallest = SMALLEST_CHUNK[this.tuning.adapterClass];
    const sizeFor = (left: number): number => {
      const size = Math.min(paddedLength(left, smallest), LARGEST_CHUNK);
      return size > smallest && left < LEAST_FILL * size ? size / 2 : size;
    };
    const sizes: number[] = [];
    for (let left = tokens; left > 0; left -= sizes[sizes.length - 1]) {
      // Each size's program encodes the conditioning sequence for itself, so a prompt with one keeps to one size.
      sizes.push(conditioning ? Math.min(sizeFor(tokens), LARGEST_CHUNK_WITH_CONDITIONING) : sizeFor(left));
    }
    return sizes;
  }

  /** Prefill only fills the cache, so pruning removes all that follows the last layer's keys and values. */
  prefill(size: number, conditioning?: Conditioning): Pass {
    const programs = pruned([trace(this.tuning, () => this.model.body(this.shape(size, conditioning?.length)))]);
    // In bf16 a fused addition skips one rounding, which is enough to change the text that a seed is known to give.
    return passOf(isRounded(programs[0]) ? programs : fuseAdditions(programs), conditioning);
  }

  /**
   * Whether a token's keys and values are the same to the bit in a chunk of any size. The kernels for CPUs add in one
   * order, unless split-K cuts a sum, which it does first of all for the smallest chunk. Those for GPUs vary with size.
   */
  isChunkInvariant(): boolean {
    const isSplit = (step: Instruction): boolean => step.kind === "launch" && step.kernel.sizes.splits > 1;
    return this.tuning.adapterClass === "software" && !this.prefill(SMALLEST_CHUNK.software).each.some(isSplit);
  }

  /** Reads `token`, and leaves the next token's logits in `logits`, a tensor that outlives the program. */
  decode(conditioning?: Conditioning): Pass & { logits: Tensor } {
    let logits: Tensor | undefined;
    const traced = trace(this.tuning, () => {
      const activations = this.model.body(this.shape(1, conditioning?.isForPrompt ? 0 : conditioning?.length));
      logits = labelled({ label: "the output" }, () =>
        joinLogits(this.model.head?.predict(activations) ?? [], (shape) => state("the logits", shape)),
      );
    });
    const { once, each } = passOf(fuseAdditions(pruned([traced])), conditioning);
    return { once, each: withInputFrom(this.token, "tokens", each), logits: logits as Tensor };
  }

  /** Draws the next `token` from the first `usable` ids, and adds it to `drawn`. */
  sample(logits: Tensor, method: SamplingMethod, usable = widthOf(logits)): Program {
    return trace(this.tuning, () =>
      labelled({ label: "the sampler" }, () => {
        sampleTokens({ logits, draws: this.draw, tokens: this.token }, method, usable);
        appendToken(this.token, this.drawn);
      }),
    );
  }

  /** The last chunk's padding may have positions past the end of the cache. */
  private shape(length: number, sideLength = 0): BatchShape {
    return wholeBatchShape(1, length, { positions: this.capacity + LARGEST_CHUNK, sideLength });
  }
}

/** Whether the program rounds any of its results to bf16. */
export function isRounded(program: Program): boolean {
  return program.flatMap(writesOf).some(({ dtype }) => dtype === "bf16");
}

function passOf([program]: readonly Program[], conditioning?: Conditioning): Pass {
  const [once, each] = hoisted(program, Object.keys(conditioning?.fields ?? {}));
  return { once, each };
}

/** Removes the upload of the input `name`, and makes its readers read `tensor` instead, without the model knowing. */
function withInputFrom(tensor: Tensor, name: string, program: Program): Program {
  const isUpload = (step: Instruction): boolean => step.kind === "upload" && step.name === name;
  const uploaded = new Set(program.filter(isUpload).flatMap((step) => writesOf(step).map(({ storage }) => storage)));
  const move = mover((storage) => (uploaded.has(storage) ? tensor.storage : undefined));
  return program.filter((step) => !isUpload(step)).map(move);
}

/**
 * Gives each causal attention layer a cache, [capacity, keys and values]. The layer stores its new keys and values at
 * their positions, and attends to all that it has stored. Other attention, such as an encoder's, is left alone.
 */
function withKvCache(inner: Primitives, capacity: number): Primitives {
  const cached = {
    segments: state("the cache's segments", [capacity], "u32"),
    positions: state("the cache's positions", [capacity], "u32", () => Uint32Array.from(range(capacity))),
  };
  const masks = new Map<Mask, Mask>();
  return {
    ...inner,
    attention(name) {
      const attend = inner.attention(name);
      let cache: Tensor | undefined;
      return ({ kv, mask, ...rest }) => {
        if (!mask.shape.causal) return attend({ ...rest, kv, mask });
        cache ??= state(`the KV cache of ${name}`, [capacity, widthOf(kv)], kv.dtype);
        launch(placeRowsKernel(rowsOf(kv), capacity, widthOf(kv)), { x: kv, places: mask.queries.positions, y: cache });
        // Entries past a query's position are stale or empty, and the causal mask hides them.
        const overCache = masks.get(mask) ?? mask.withKeys(cached);
        masks.set(mask, overCache);
        return attend({ ...rest, kv: cache, mask: overCache });
      };
    },
  };
}
