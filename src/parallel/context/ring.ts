/**
 * Ring attention, which is `parallel.context=ring`. Under context parallelism (see context.ts) a rank holds only some
 * of a sequence's tokens, but its queries must see the keys of all of them. So each rank keeps its queries, and the
 * blocks of keys and values (KV blocks) travel around a ring:
 *
 *            hop 0     hop 1     hop 2
 *   rank 0   Q₀·KV₀    Q₀·KV₂    Q₀·KV₁
 *   rank 1   Q₁·KV₁    Q₁·KV₀    Q₁·KV₂
 *   rank 2   Q₂·KV₂    Q₂·KV₁    Q₂·KV₀
 *
 * Each hop's result is merged into the output by its log-sum-exp, just as FlashAttention merges its tiles, so the
 * attention is exact and no rank ever holds all the keys.
 *
 * With c ranks, s tokens, and k key/value heads of size d, a rank sends 2·k·d·s·(c − 1)/c numbers in a layer's forward
 * pass. Queries never travel, so with h query heads that is less than Ulysses sends (see ulysses.ts) when c < 1 + h/k,
 * as with few ranks or with grouped-query attention. The ring also works for any number of heads.
 *
 * Liu, Zaharia and Abbeel 2023, "Ring Attention with Blockwise Transformers for Near-Infinite Context",
 * arXiv:2310.01889.
 */
import { addGradient, onBackward } from "../../graph/autodiff.ts";
import type { Group } from "../../graph/collective.ts";
import {
  type AttentionInputs,
  asStored,
  attendTo,
  attentionGradients,
  outputGradient,
  type StoredInputs,
} from "../../graph/ops/attention.ts";
import type { Tensor } from "../../graph/tensor.ts";
import { empty } from "../../graph/trace.ts";
import { traceCollective } from "../collectives.ts";

export function ringAttention(group: Group, inputs: AttentionInputs): Tensor {
  const own = withKeysOf(group.index, group, asStored(inputs));
  let current = own;
  let attended = attendTo(own);
  for (let hop = 1; hop < group.size; hop++) {
    [current] = withNextKvBlock(group, current);
    attended = attendTo(current, attended);
  }

  // The backward pass. Saving the other ranks' KV blocks would undo the saving of memory, so they circle again.
  // Each block carries its gradient, to which every rank adds, and one last hop returns that gradient to its owner.
  onBackward([attended.out], ([dOut]) => {
    const gradient = outputGradient(attended, dOut, inputs.quantize);
    let { dQ, dKv } = attentionGradients(own, gradient);
    current = own;
    for (let hop = 1; hop < group.size; hop++) {
      [current, dKv] = withNextKvBlock(group, current, dKv);
      attentionGradients(current, gradient, { dQ, dKv });
    }
    addGradient(inputs.q, () => dQ);
    addGradient(inputs.kv, () => ringShift(group, [dKv])[0]);
  });
  return attended.out;
}

/**
 * The same queries with the previous rank's KV block. The keys' segments and positions come along, for the mask.
 * A block in fp8 needs no scale with it, since all the ranks have the same.
 */
function withNextKvBlock(group: Group, inputs: StoredInputs, ...extras: Tensor[]): [StoredInputs, ...Tensor[]] {
  const { keys } = inputs.mask;
  const [kv, segments, positions, ...arrived] = ringShift(group, [inputs.kv, keys.segments, keys.positions, ...extras]);
  const next = { ...inputs, kv, mask: inputs.mask.withKeys({ segments, positions }) };
  return [withKeysOf((inputs.dropout?.keyShard?.index ?? 0) - 1, group, next), ...arrived];
}

/** Tells dropout, if there is any, which rank's block the keys are. */
function withKeysOf(rank: number, { size }: Group, inputs: StoredInputs): StoredInputs {
  return {
    ...inputs,
    dropout: inputs.dropout && { ...inputs.dropout, keyShard: { index: (rank + size) % size, size } },
  };
}

/** Sends the tensors to the next rank of the ring, and returns those of the previous one. */
function ringShift(group: Group, reads: readonly Tensor[]): Tensor[] {
  const writes = reads.map(({ shape, dtype }) => empty("a KV block on the ring", shape, dtype));
  traceCollective({ op: "ringShift", name: "ring", group, purpose: "context", reads, writes });
  return writes;
}
