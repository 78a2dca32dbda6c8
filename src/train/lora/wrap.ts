/**
 * Low-rank adaptation (LoRA). Fine-tuning every weight needs a gradient and optimizer state for each of them. LoRA
 * freezes a linear layer's weight W, and trains only two narrow matrices beside it, the factors A and B:
 *
 *   y = W·x + (alpha / rank) · B·A·dropout(x)
 *
 *   x ─┬────────── W [out, in], frozen ────────────┬─ + ─ y
 *      └─ dropout ─ A [rank, in] ─ B [out, rank] ──┘
 *
 * For a 4096 × 4096 weight at rank 16, that is 131 thousand trained numbers in place of 16.8 million. B starts at zero,
 * so training starts from the base model exactly. Afterwards B·A can be added into W: see adapter.ts.
 *
 * `withLora` wraps the layers that a model is built from, so no model knows of it. It sits inside tensor parallelism,
 * and W arrives already cut. A column-parallel layer has B cut like W, and a row-parallel layer has A cut. The other
 * factor is whole on every rank, and each rank finds a part of its gradient, which is summed before the update. The
 * adapter's output is then sharded just as W·x is, so it adds no traffic to the forward and backward passes.
 *
 * Hu et al. 2021, "LoRA: Low-Rank Adaptation of Large Language Models", arXiv:2106.09685.
 */

import { randomKey } from "../../data/random.ts";
import { InputError } from "../../errors.ts";
import { add, checkpointActivations } from "../../graph/autodiff.ts";
import { blockDiagonal } from "../../graph/ops/block-diagonal.ts";
import { dropout } from "../../graph/ops/dropout.ts";
import { linear } from "../../graph/ops/linear.ts";
import type { Primitives } from "../../graph/primitives.ts";
import { rowsOf, state, type Tensor, widthOf } from "../../graph/tensor.ts";
import { stacked, type WeightSpec, type Weights } from "../../graph/weights.ts";
import { NONE } from "../../kernels/kernel.ts";
import { TAGS } from "../../parallel/tags.ts";
import { range } from "../../util/math.ts";
import type { DropoutKeys } from "../dropout.ts";
import type { Recipe } from "../recipe/fields.ts";
import { factorName, isTarget, moduleNameOf, OUTPUT_PROJECTION } from "./names.ts";

/** Projections of one input that run as one matmul, such as Q, K and V. A layer of experts has a stack for each. */
type Stack = readonly WeightSpec[];
type Projection = (x: Tensor, offsets?: Tensor) => Tensor;

export function withLora(
  inner: Primitives,
  weights: Weights,
  lora: Recipe["lora"],
  dropoutKeys?: DropoutKeys,
): Primitives {
  if (lora.rank === 0) return inner;
  const targets = (stack: Stack): Stack =>
    stack.filter((spec) => !spec.isConvolution && isTarget(moduleNameOf(spec.name), lora.targets));

  /** The down-projection, (alpha / rank) · A·dropout(x). A stack shares one mask, as NeMo's fused projections do. */
  function down(stacks: readonly Stack[]): Projection {
    const [first] = stacks[0];
    const a = weights.declare(stacks.map((stack) => targets(stack).map((spec) => factorOf(spec, "A", lora))));
    const mask = {
      scale: lora.alpha / lora.rank,
      key: randomKey(0, first.name),
      firstColumn: first.columns?.start ?? 0,
    };
    return (x, offsets) => {
      // Experts get no dropout. Their rows are ordered by the routing and the layout, so no key could follow a token.
      const keys = lora.dropout > 0 && !offsets ? dropoutKeys?.ofLayerInput(first, rowsOf(x)) : undefined;
      // Activation checkpointing: the backward pass repeats the dropout, so that no second copy of x is saved.
      const dropped = checkpointActivations(() => dropout(x, { ...mask, rate: keys ? lora.dropout : 0 }, keys));
      return linear(dropped, a, offsets);
    };
  }

  /** The up-projection. Each projection has its own B, as in PEFT, and a stack's form one block-diagonal matrix. */
  function up(stacks: readonly Stack[]): Projection {
    const factors = stacks.map((stack) => targets(stack).map((spec) => factorOf(spec, "B", lora)));
    const b = weights.declare(factors);
    if (stacks[0].length === 1) return (low, offsets) => linear(low, b, offsets);
    const [from, to, blocks] = [stacked(factors), stacked(stacks), factors[0].length];
    const places = state("the places of an adapter's rows", [from.height], "u32", () => {
      const cells = new Uint32Array(from.height).fill(NONE);
      for (const [group, stack] of stacks.entries()) {
        for (const [block, spec] of targets(stack).entries()) {
          const [source, target] = [from.starts.get(factors[group][block]), to.starts.get(spec)] as number[];
          for (const row of range(spec.rows?.count ?? rowsOf(spec)))
            cells[source + row] = (target + row) * blocks + block;
        }
      }
      return cells;
    });
    return (low, offsets) => linear(low, blockDiagonal(b, places, to.height, blocks), offsets);
  }

  function adapted(stacks: readonly Stack[], frozen: Projection): Projection {
    const names = stacks.map((stack) => targets(stack).map(({ name }) => name.split(".").at(-2)));
    if (new Set(names.map(String)).size > 1) {
      throw new InputError("lora.targets must name the same projections of all a layer's experts.");
    }
    if (targets(stacks[0]).length === 0) return frozen;
    const [a, b] = [down(stacks), up(stacks)];
    return (x, offsets) => add(frozen(x, offsets), b(a(x, offsets), offsets));
  }

  return {
    ...inner,
    linear: (stack) => adapted([stack], inner.linear(stack)),
    expertLinear: (stacks) => adapted(stacks, inner.expertLinear(stacks) as Projection),
    head(spec, extras) {
      // A tied output projection is the embedding, and no linear layer.
      const isAdapted = moduleNameOf(spec.name) === OUTPUT_PROJECTION && targets([spec]).length > 0;
      const more = isAdapted ? { input: down([[spec]]), spec: factorOf(spec, "B", lora) } : undefined;
      return inner.head(spec, { ...extras, more });
    },
  };
}

/**
 * A is [rank, in] and random, and B is [out, rank] and zero, so a new adapter changes nothing. A starts as `nn.Linear`
 * does, which is PEFT's default, or as `xavier_normal_` would have it, which is NeMo's.
 */
function factorOf(spec: WeightSpec, factor: "A" | "B", { rank, init }: Recipe["lora"]): WeightSpec {
  const name = factorName(moduleNameOf(spec.name), factor);
  const { rows, columns, shards, layer } = spec;
  const isCut = (factor === "A" ? columns : rows) !== undefined;
  const tags = spec.tags?.map((tag) => (tag === TAGS.splitOverTp && !isCut ? TAGS.partialOverTp : tag));
  const random = init === "xavier" ? { std: Math.sqrt(2 / (widthOf(spec) + rank)) } : { bound: widthOf(spec) ** -0.5 };
  return factor === "A"
    ? { name, layer, tags, columns, shape: [rank, widthOf(spec)], init: random }
    : { name, layer, tags, rows, shards, shape: [rowsOf(spec), rank], init: { constant: 0 } };
}
