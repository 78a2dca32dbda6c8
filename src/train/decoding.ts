/** Generation's two programs, over a KV cache: one takes in a prompt by the chunk, and one predicts a token. */

import type { Mask } from "../graph/ops/attention.ts";
import type { Primitives } from "../graph/primitives.ts";
import type { Io } from "../graph/program.ts";
import { rowsOf, state, type Tensor, widthOf } from "../graph/tensor.ts";
import { launch, output, trace } from "../graph/trace.ts";
import type { Replay, Workspace } from "../graph/workspace.ts";
import { concatenate } from "../io/bytes.ts";
import { placeRowsKernel } from "../kernels/copy/kernel.ts";
import { range } from "../kernels/kernel.ts";
import type { Tuning } from "../kernels/tuning.ts";
import type { BatchShape, CommonConfig } from "../models/family.ts";
import { Stage, wholeBatchShape } from "./stages.ts";

const PROMPT_CHUNK = 32;

/** Each attention layer stores its new keys and values at their positions, and attends to all that it has stored. */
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

export class Decoder {
  private readonly prefill: Replay;
  private readonly decode: Replay;
  private blockWidths: number[] = [];

  constructor(
    config: CommonConfig,
    primitives: Primitives,
    workspace: Workspace,
    tuning: Tuning,
    readonly capacity: number,
  ) {
    const model = new Stage(config, withKvCache(primitives, capacity));
    const shape = (length: number): BatchShape => wholeBatchShape(1, length, capacity + PROMPT_CHUNK);
    [this.prefill] = workspace.load([trace(tuning, () => model.body(shape(PROMPT_CHUNK)))]);
    [this.decode] = workspace.load([
      trace(tuning, () => {
        const blocks = model.output?.predict(model.body(shape(1)).activations) ?? [];
        this.blockWidths = blocks.map(widthOf);
        output(Object.fromEntries(blocks.entries()));
      }),
    ]);
  }

  /** Takes `tokens` as the sequence from position `start` on, and returns the logits of the token after them. */
  async feed(tokens: readonly number[], start: number): Promise<Float32Array> {
    const last = tokens.length - 1;
    // A short chunk is filled with zeros. What those leave in the cache is overwritten before anything can see it.
    const ioFor = (first: number, length: number): Io => ({
      inputs: {
        tokens: Uint32Array.from(range(length), (i) => tokens[first + i] ?? 0),
        positions: Uint32Array.from(range(length), (i) => start + first + i),
        segments: new Uint32Array(length),
      },
      outputs: {},
    });
    for (let first = 0; first < last; first += PROMPT_CHUNK) await this.prefill(ioFor(first, PROMPT_CHUNK));
    const io = ioFor(last, 1);
    await this.decode(io);
    const blocks = this.blockWidths.map((width, block) => new Uint8Array(io.outputs[block], 0, 4 * width));
    return new Float32Array(concatenate(blocks).buffer);
  }
}
