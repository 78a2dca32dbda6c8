/**
 * Tensor parallelism (tp), as in Megatron-LM. Each rank holds some of every layer's attention heads, and some of its
 * feed-forward width, so that layers too large for one device can still run. With two ranks and the block B·f(A·x):
 *
 *                    ┌─ rank 0:  B₀·f(A₀·x) ─┐
 *   x ── enter ──────┤                       ├────── leave ── y = B₀·f(A₀·x) + B₁·f(A₁·x)
 *                    └─ rank 1:  B₁·f(A₁·x) ─┘
 *
 * The first projection A is column-parallel: each rank computes some of its outputs. The last, B, is row-parallel: each
 * rank takes just those as its inputs. So all that lies between them is local. Only the block's two ends communicate:
 *
 *             enter, forward / backward         leave, forward / backward
 *   tp        identity / all-reduce             all-reduce / identity
 *   tp + sp   all-gather / reduce-scatter       reduce-scatter / all-gather
 *
 * With sequence parallelism (sp), the residual stream between the blocks is cut by token too. That sends the same
 * bytes, and no rank holds the norms' activations for all the tokens.
 *
 * Shoeybi et al. 2019, "Megatron-LM: Training Multi-Billion Parameter Language Models Using Model Parallelism",
 * arXiv:1909.08053. Korthikanti et al. 2022, "Reducing Activation Recomputation in Large Transformer Models",
 * arXiv:2205.05198.
 */
import { InputError } from "../errors.ts";
import { checkpointActivations } from "../graph/autodiff.ts";
import type { Primitives } from "../graph/primitives.ts";
import { type ShardingTable, splitOf } from "../graph/sharding.ts";
import { asShard, checkWhole } from "../graph/shards.ts";
import { rowsOf, type Tensor, widthOf } from "../graph/tensor.ts";
import { tagged, type WeightSpec } from "../graph/weights.ts";
import { ceilDiv, evenPart, type Range } from "../util/math.ts";
import { collectivesOf, identity, withBackward } from "./collectives.ts";
import type { Mesh } from "./mesh.ts";
import { TAGS } from "./tags.ts";

/** Of a batch's tokens, those that this rank's residual stream holds. */
export function ownStream(mesh: Mesh, tokens: number): Range {
  const { size, index } = mesh.along("tp");
  return mesh.layout.sp ? evenPart(tokens, size, index) : { start: 0, count: tokens };
}

export function withTensorParallelism(inner: Primitives, mesh: Mesh, table: ShardingTable): Primitives {
  const group = mesh.along("tp");
  if (group.size === 1) return inner;
  const { sp } = mesh.layout;

  const { allReduce, allGather, reduceScatter } = collectivesOf(group, "tensor");

  // What sp gathers is gathered again in the backward pass, since saving it would undo the saving of memory.
  const enter = sp
    ? (x: Tensor) => checkpointActivations(() => withBackward(allGather, reduceScatter)(x))
    : withBackward(identity, allReduce);
  const leave = sp ? withBackward(reduceScatter, allGather) : withBackward(allReduce, identity);

  /**
   * Narrows a weight to this rank's part. A weight is [outputs, inputs], so a column-parallel one is cut by its rows.
   */
  const shard = (spec: WeightSpec): WeightSpec => {
    const isBias = spec.shape.length === 1;
    const listed = splitOf(table, spec);
    const split = isBias && listed === "input" ? undefined : listed; // A row-parallel bias is added after the sum.
    if (split === undefined || split === "partial") {
      // A whole copy that sees only some tokens, or a part of their gradient, computes only a part of its own gradient.
      return split || sp ? tagged(spec, TAGS.partialOverTp) : spec;
    }
    if (widthOf(spec) < group.size && isBias) {
      throw new InputError(`${spec.name} is too short to split among ${group.size} ranks. List it as "partial".`);
    }
    const part =
      split === "input" || isBias
        ? { columns: evenPart(widthOf(spec), group.size, group.index) }
        : { rows: evenPart(rowsOf(spec), group.size, group.index) };
    return tagged({ ...spec, ...part, shards: group.size }, TAGS.splitOverTp);
  };

  return {
    ...inner,
    weight: (stack) => ({ ...inner.weight(stack.map(shard)), isInSplits: splitOf(table, stack[0]) !== undefined }),
    linear(stack) {
      const project = inner.linear(stack.map(shard));
      const split = splitOf(table, stack[0]);
      if (split === "input") return (x) => leave(project(x)); // Row-parallel.
      const { name } = stack[0];
      return (x) => {
        if (split !== "partial") checkWhole(name, x);
        return split === "output" ? asShard(project(enter(x)), name) : project(x); // Column-parallel, or not cut.
      };
    },
    // A mixture of experts is one block, with its router inside. That sends each token once, however many experts it
    // picks.
    expertLinear: (stacks) => inner.expertLinear(stacks.map((stack) => stack.map(shard))),
    mixture(count, build) {
      const mix = inner.mixture(count, build);
      return (x, route) => leave(mix(enter(x), route));
    },
    // Every rank routes every token and so computes the whole balance loss. Their gradients will be summed, hence the
    // share.
    balanceLoss: (routing, loads, weight) => inner.balanceLoss(routing, loads, weight / group.size),
    enterBlock: enter,
    wholeBatch: (rows) => (sp ? allGather(rows) : rows),
    embedding(spec) {
      // Vocabulary parallelism: a rank gives zeros for the ids that others hold, and the sum fills them in.
      if (splitOf(table, spec) === "output") {
        throw new InputError(`${spec.name} is an embedding, so split it by "vocabulary", and not by "output".`);
      }
      const embed = inner.embedding(shard(spec));
      return splitOf(table, spec) === "vocabulary" ? (ids) => leave(embed(ids)) : embed;
    },
    head(spec, { bias } = {}) {
      const head = inner.head(shard(spec), { bias: bias && shard(bias) });
      // The logits are never sent. The softmax needs only three numbers for each token from each rank.
      const share = { ids: ceilDiv(rowsOf(spec), group.size), gather: allGather };
      const logits = (): never => {
        const fix = "Use logProbs, or leave parallel.tp out.";
        throw new InputError(`Under tensor parallelism no rank has a token's whole logits. ${fix}`, "parallel.tp");
      };
      return { ...head, logits, loss: (x, targets) => head.loss(enter(x), targets, share) };
    },
  };
}
