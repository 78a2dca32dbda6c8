/** Generation's two programs, over a KV cache: one takes in a prompt by the chunk, and one predicts a token. */

import { hoisted } from "../graph/hoist.ts";
import type { Mask } from "../graph/ops/attention.ts";
import type { Primitives } from "../graph/primitives.ts";
import type { Io, Program } from "../graph/program.ts";
import { rowsOf, state, type Tensor, widthOf } from "../graph/tensor.ts";
import { launch, trace } from "../graph/trace.ts";
import type { Replay, Workspace } from "../graph/workspace.ts";
import { placeRowsKernel } from "../kernels/copy/kernel.ts";
import { range } from "../kernels/kernel.ts";
import type { Tuning } from "../kernels/tuning.ts";
import type { BatchShape, CommonConfig } from "../models/family.ts";
import type { Side } from "../models/writing.ts";
import { type ReadPrediction, tracePrediction } from "./predictor.ts";
import { Stage, wholeBatchShape } from "./stages.ts";

const PROMPT_CHUNK = 32;

/** Each causal attention layer stores its new keys and values at their positions, and attends to all that it has stored. */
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

/** What a decoder takes besides the tokens. See models/writing.ts. */
export interface Extras {
  /** A value for each token that is fed. */
  fields?: Record<string, number[]>;
  /** Its fields are needed only at position 0. */
  side?: Side;
}

/** A program, with what need run only once for each sequence taken out of it. */
interface Pass {
  once: Replay;
  each: Replay;
  isReady?: boolean;
}

export class Decoder {
  private readonly model: Stage;
  private prefill: Pass | undefined;
  private decode: (Pass & { read: ReadPrediction }) | undefined;
  private side: Side | undefined;

  /** It serves side sequences of one length. */
  constructor(
    config: CommonConfig,
    primitives: Primitives,
    private readonly workspace: Workspace,
    private readonly tuning: Tuning,
    readonly capacity: number,
  ) {
    this.model = new Stage(config, withKvCache(primitives, capacity));
  }

  /** Takes `tokens` as the sequence from position `start` on, and returns the logits of the token after them. */
  async feed(tokens: readonly number[], start: number, { fields, side }: Extras = {}): Promise<Float32Array> {
    if (start === 0) {
      this.side = side;
      for (const pass of [this.prefill, this.decode]) if (pass) pass.isReady = false;
    }
    // A short chunk is filled with zeros. What those leave in the cache is overwritten before anything can see it.
    const ioFor = (first: number, length: number): Io => {
      const cut = (values: readonly number[]): Uint32Array =>
        Uint32Array.from(range(length), (i) => values[first + i] ?? 0);
      const given = Object.entries({ ...fields, tokens }).map(([name, values]) => [name, cut(values)]);
      const positions = Uint32Array.from(range(length), (i) => start + first + i);
      return {
        inputs: { ...this.side?.fields, ...Object.fromEntries(given), positions, segments: new Uint32Array(length) },
        outputs: {},
      };
    };
    const last = tokens.length - 1;
    for (let first = 0; first < last; first += PROMPT_CHUNK) {
      this.prefill ??= this.load(
        trace(this.tuning, () => this.model.body(this.shape(PROMPT_CHUNK, this.side?.length))),
      );
      await run(this.prefill, ioFor(first, PROMPT_CHUNK));
    }
    this.decode ??= this.loadDecode();
    const io = ioFor(last, 1);
    await run(this.decode, io);
    return this.decode.read(io);
  }

  private loadDecode(): Pass & { read: ReadPrediction } {
    const { side } = this;
    const { program, read } = tracePrediction(
      this.model,
      this.shape(1, side?.isForOpening ? 0 : side?.length),
      this.tuning,
    );
    return { ...this.load(program), read };
  }

  private shape(length: number, sideLength = 0): BatchShape {
    return wholeBatchShape(1, length, { positions: this.capacity + PROMPT_CHUNK, sideLength });
  }

  private load(program: Program): Pass {
    const [once, each] = hoisted(program, Object.keys(this.side?.fields ?? {})).map(
      (part) => this.workspace.load([part])[0],
    );
    return { once, each };
  }
}

async function run(pass: Pass, io: Io): Promise<void> {
  if (!pass.isReady) await pass.once(io);
  pass.isReady = true;
  await pass.each(io);
}
