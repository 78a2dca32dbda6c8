/**
 * FlashAttention's backward pass. It needs the probabilities, which the forward pass never stored. So it computes each
 * score again, and gets the probability from the query's saved log-sum-exp. For one query and one key:
 *
 *   p = exp(score − lse)
 *   d_p = d_out · v
 *   d_score = p · (d_p − delta)                 the softmax's gradient, where delta = Σ p · d_p over the query's keys
 *
 *   d_q = scale · Σ d_score · k                 summed over the keys
 *   d_k = scale · Σ d_score · q                 summed over the queries
 *   d_v = Σ p · d_out                           summed over the queries
 *
 * delta seems to need a pass over the keys, but Σ p · v is the output, so delta = d_out · out. A small kernel finds it
 * first. Then one kernel gives d_q, and another gives d_k and d_v. That computes every score twice, but each sum has a
 * single owner and needs no atomics. Each kernel writes a gradient for each of its `splits`, one after another.
 *
 * Dao et al. 2022, "FlashAttention: Fast and Memory-Efficient Exact Attention with IO-Awareness", arXiv:2205.14135,
 * appendix B.
 */
import { type Kernel, oneThreadEach } from "../kernel.ts";
import { type OperandBuffer, operandBuffers, unscaling } from "./scaled.ts";
import { flashKernel, type InputBuffer, inputBuffers } from "./shared.ts";
import type { AttentionSpec, FlashVariant, Splits, Window } from "./spec.ts";

type BackwardBuffer = InputBuffer | OperandBuffer<"d_out"> | "terms";

function backwardBuffers(spec: AttentionSpec): Kernel<BackwardBuffer>["buffers"] {
  const { bias, ...inputs } = inputBuffers(spec);
  return { ...inputs, ...operandBuffers(spec.isScaled, "d_out"), terms: "read quads", bias };
}

/** `terms` is [rows, 3]: for each head of each query, the lse, the delta and any key for dropout, all in a single load. */
export function attentionDeltaKernel(
  rows: number,
  valueDim: number,
  { isScaled, drops }: { isScaled: boolean; drops: boolean },
): Kernel<"out" | OperandBuffer<"d_out"> | "lse" | "row_keys" | "terms"> {
  const { prologue, loads } = unscaling(isScaled ? ["d_out"] : []);
  return {
    name: "attention-delta",
    buffers: {
      out: "read quads",
      ...operandBuffers(isScaled, "d_out"),
      lse: "read floats",
      row_keys: drops ? "read ints" : undefined,
      terms: "write quads",
    },
    sizes: { quads: valueDim / 4 },
    grid: oneThreadEach(rows),
    prologue,
    code: () => /* wgsl */ `${loads}
      // One invocation owns one head of one query.
      fn run(row: u32) {
        var sum = vec4f(0);
        for (var quad = row * params.quads; quad < (row + 1) * params.quads; quad++) {
          sum += load_out(quad) * load_d_out(quad);
        }
        store_terms(row, vec4f(load_lse(row), sum4(sum), ${drops ? "f32(load_row_keys(row))" : 0}, 0));
      }`,
    flops: 2 * rows * valueDim,
  };
}

export function queryGradientKernel(
  spec: AttentionSpec,
  variant: FlashVariant,
  keys: Window,
  splits: Splits,
): Kernel<BackwardBuffer | "d_q" | "d_biases"> {
  return {
    ...flashKernel("dq", spec, variant, keys, splits),
    buffers: { ...backwardBuffers(spec), d_q: "write quads", d_biases: spec.biasReach ? "update floats" : undefined },
  };
}

export function keyValueGradientKernel(
  spec: AttentionSpec,
  variant: FlashVariant,
  queries: Window,
  splits: Splits,
): Kernel<BackwardBuffer | "d_kv"> {
  const buffers = { ...backwardBuffers(spec), d_kv: "write quads" } as const;
  return { ...flashKernel("dkv", spec, variant, queries, splits), buffers };
}
