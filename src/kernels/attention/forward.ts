import { type Kernel, oneThreadEach } from "../kernel.ts";
import type { AttentionSpec, AttentionVariant, Window } from "./spec.ts";
import { KEYS_AND_VALUES, Sweep } from "./sweep.ts";

/** Flash attention over one window of the keys. A query that sees none gets zeros, and FLOOR for its lse. */
export function attentionKernel(
  spec: AttentionSpec,
  variant: AttentionVariant,
  keys: Window,
): Kernel<"q" | "kv" | "spans" | "bias" | "out" | "lse"> {
  const sweep = new Sweep(spec, variant, "queries", keys);
  const onlineSoftmax = (r: number): string => /* wgsl */ `{
      let score = select(FLOOR, params.scale * ${sweep.dot(`q${r}`, "k")}${sweep.bias.term(r, "head")}, sees_${r});
      // A new highest score shrinks all that came before it, so exp never overflows.
      let new_peak = max(peak_${r}, score);
      let shrink = exp(peak_${r} - new_peak);
      let weight = select(0.0, exp(score - new_peak), sees_${r});
      peak_${r} = new_peak;
      total_${r} = total_${r} * shrink + weight;
      ${sweep.eachQuad((j) => `out${r}_${j} = out${r}_${j} * shrink + weight * v_${j};`)}
    }`;
  return {
    name: `attention/${variant.name}`,
    buffers: {
      q: "read quads",
      kv: "read quads",
      spans: "read ints",
      bias: sweep.bias.binding,
      out: "write quads",
      lse: "write floats",
    },
    sizes: sweep.sizes,
    scalars: { scale: spec.scale },
    grid: sweep.grid,
    code: () => /* wgsl */ `
      ${sweep.declarations()}

      // One invocation owns ROWS queries of one head.
      fn run(task: u32) {
        ${sweep.start()}
        let kv_head = head / (params.heads / params.kv_heads);
        ${sweep.rows(
          (r) => /* wgsl */ `
            ${sweep.eachQuad((j) => `let q${r}_${j} = load_q(q_start(token_${r}, head) + ${j});`)}
            ${sweep.eachQuad((j) => `var out${r}_${j} = vec4f(0);`)}
            var peak_${r} = FLOOR;
            var total_${r} = 0.0;`,
        )}
        ${sweep.loop(KEYS_AND_VALUES, sweep.rows(onlineSoftmax))}
        ${sweep.rows(
          (r) => /* wgsl */ `
            if (is_real_${r}) {
              let total = max(total_${r}, 1); // The peak's own weight is 1, so this only matters when no key was seen.
              store_lse(token_${r} * params.heads + head, peak_${r} + log(total));
              ${sweep.eachQuad((j) => `store_out(q_start(token_${r}, head) + ${j}, out${r}_${j} / total);`)}
            }`,
        )}
      }`,
    flops: 2 * sweep.flopsPerProduct,
  };
}

/** Folds the result over some more keys into the result so far. `rows` counts queries × heads. */
export function mergeAttentionKernel(rows: number, headDim: number): Kernel<"more_out" | "more_lse" | "out" | "lse"> {
  return {
    name: "attention-merge",
    buffers: { more_out: "read quads", more_lse: "read floats", out: "update quads", lse: "update floats" },
    sizes: { quads: headDim / 4 },
    grid: oneThreadEach(rows),
    code: () => /* wgsl */ `
      // One invocation owns one head of one query.
      fn run(row: u32) {
        let lses = vec2f(load_lse(row), load_more_lse(row));
        let peak = max(lses.x, lses.y);
        let weights = exp(lses - peak);
        let total = weights.x + weights.y;
        store_lse(row, peak + log(total));
        for (var quad = row * params.quads; quad < (row + 1) * params.quads; quad++) {
          store_out(quad, (weights.x * load_out(quad) + weights.y * load_more_out(quad)) / total);
        }
      }`,
    flops: 4 * rows * headDim,
  };
}
