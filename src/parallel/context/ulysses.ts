/**
 * DeepSpeed-Ulysses, which is `parallel.context=ulysses`. Under context parallelism (see context.ts) a rank holds only
 * some of a sequence's tokens, but attention needs all of them. Heads, however, are independent of each other. So an
 * all-to-all trades each rank's sequence shard for a head shard, and after attention a second one trades back:
 *
 *            sequence shards                 head shards                     sequence shards
 *   rank 0   tokens 0 3, heads 0–3   ─╮ ╭▶   tokens 0–3, heads 0 1   ─╮ ╭▶   tokens 0 3, heads 0–3
 *                                      ╳           attention           ╳
 *   rank 1   tokens 1 2, heads 0–3   ─╯ ╰▶   tokens 0–3, heads 2 3   ─╯ ╰▶   tokens 1 2, heads 0–3
 *
 * The attention in the middle is that of one device, so any implementation of it will do. The gradient of an all-to-all
 * is an all-to-all, and autodiff derives the backward pass's two from that.
 *
 * With c ranks, s tokens, h query heads and k key/value heads of size d, a rank sends 2·(h + k)·d·s·(c − 1)/c² numbers
 * in a layer's forward pass, and as many in its backward pass. That falls as ranks are added, which the ring's traffic
 * does not (see ring.ts), and the forward pass sends less than the ring's when c > 1 + h/k. The price is that c must
 * divide both h and k, and that attention cannot begin until the all-to-all has ended.
 *
 * Jacobs et al. 2023, "DeepSpeed Ulysses: System Optimizations for Enabling Training of Extreme Long Sequence
 * Transformer Models", arXiv:2309.14509.
 */
import { InputError } from "../../errors.ts";
import type { Group } from "../../graph/collective.ts";
import { type AttentionInputs, Mask, specOf } from "../../graph/ops/attention.ts";
import { packShard, unpackShard } from "../../graph/ops/ulysses.ts";
import { quadsOf, type Tensor } from "../../graph/tensor.ts";
import { empty, launch } from "../../graph/trace.ts";
import { orderPlacesKernel, tokensPerRank, type Zigzag } from "../../kernels/ulysses/kernel.ts";
import { coalesced, collectivesOf, withBackward } from "../collectives.ts";

/** `attend` is attention on one device. */
export function ulyssesAttention(
  group: Group,
  inputs: AttentionInputs,
  attend: (inputs: AttentionInputs) => Tensor,
): Tensor {
  const ranks = group.size;
  const { sequences, queryLength, heads, kvHeads, headDim, valueDim = headDim } = specOf(inputs);
  // layout.ts has checked the recipe's heads, but a plugin's layer may attend with other numbers of them.
  if (kvHeads % ranks !== 0) {
    throw new InputError(
      `Under Ulysses, parallel.cp (${ranks}) must divide the key/value heads that an attention has on a rank ` +
        `(${kvHeads}). Ring attention (parallel.context=ring) has no such limit.`,
    );
  }
  if (inputs.bias) throw new InputError("Ulysses cannot add a bias to attention's scores. Use parallel.cp=1.");

  const zigzag = { ranks, sequences, chunkLength: queryLength / 2 };
  const [ownHeads, ownKvHeads] = [heads / ranks, kvHeads / ranks];
  // Queries, keys and values travel in one message, so a layer waits for two collectives and not four.
  const ofInputs = { ...zigzag, widths: [[ownHeads * headDim], [ownKvHeads * headDim, ownKvHeads * valueDim]] };
  const ofOutput = { ...zigzag, widths: [[ownHeads * valueDim]] };
  const { allToAll } = collectivesOf(group, "context");
  const exchange = withBackward(allToAll, allToAll);

  const mask = wholeMask(group, zigzag, inputs.mask);
  const [q, kv] = unpackShard(ofInputs, "head", exchange(packShard(ofInputs, "sequence", [inputs.q, inputs.kv])));
  const dropout = inputs.dropout && {
    ...inputs.dropout,
    queryShard: undefined,
    firstHead: inputs.dropout.firstHead + group.index * ownHeads,
  };
  const attended = attend({ ...inputs, q, kv, mask, dropout });
  const [out] = unpackShard(ofOutput, "sequence", exchange(packShard(ofOutput, "head", [attended])));
  return out;
}

/** The layers of a pass share one mask, so only the first of them gathers it. */
const wholeMasks = new WeakMap<Mask, Mask>();

/** The same mask over the whole sequences, for which it gathers every token's segment and position. */
function wholeMask(group: Group, zigzag: Zigzag, own: Mask): Mask {
  const known = wholeMasks.get(own);
  if (known) return known;
  const { allGather } = collectivesOf(group, "context");
  const places = [own.queries.segments, own.queries.positions];
  const gathered = places.map((part) => empty("the ranks' token places", [group.size * 4 * quadsOf(part)], "u32"));
  coalesced("all-gather", () => {
    for (const [index, part] of places.entries()) allGather(part, gathered[index]);
  });
  const [segments, positions] = places.map(() =>
    empty("the whole sequences' token places", [group.size * tokensPerRank(zigzag)], "u32"),
  );
  const whole = { segments, positions };
  launch(orderPlacesKernel(zigzag), { gathered_segments: gathered[0], gathered_positions: gathered[1], ...whole });
  const mask = new Mask(zigzag.sequences, own.shape.causal, whole, whole, own.window);
  wholeMasks.set(own, mask);
  return mask;
}
