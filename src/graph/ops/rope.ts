import { ropeKernel } from "../../kernels/rope/kernel.ts";
import { addGradient, onBackward } from "../autodiff.ts";
import { rowsOf, type Tensor, widthOf } from "../tensor.ts";
import { currentTuning, emptyLike, launch } from "../trace.ts";
import type { Rotary } from "./rotary-table.ts";

/**
 * Cuts [tokens, q | k | v] into q and kv, and turns the queries and keys by their positions.
 * `groupSize` query heads share each key head. The head counts follow from the width, which may be one shard's.
 */
export function rope(qkv: Tensor, { positions, table }: Rotary, groupSize: number): { q: Tensor; kv: Tensor } {
  const [tokens, headDim] = [rowsOf(qkv), widthOf(table)];
  const kvHeads = widthOf(qkv) / headDim / (groupSize + 2);
  const spec = { tokens, heads: groupSize * kvHeads, kvHeads, headDim };
  const q = emptyLike("the queries", qkv, [tokens, spec.heads * headDim]);
  const kv = emptyLike("the keys and values", qkv, [tokens, 2 * kvHeads * headDim]);
  launch(ropeKernel(spec, "forward", currentTuning()), { qkv, q, kv, positions, table });
  onBackward([q, kv], ([dQ, dKv]) =>
    addGradient(qkv, () => {
      const dQkv = emptyLike("RoPE's gradient", qkv);
      launch(ropeKernel(spec, "backward", currentTuning()), { qkv: dQkv, q: dQ, kv: dKv, positions, table });
      return dQkv;
    }),
  );
  return { q, kv };
}
