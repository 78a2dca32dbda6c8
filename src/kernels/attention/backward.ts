/**
 * With p = exp(score − lse) rebuilt on the fly, and delta = d_out · out for each query:
 *   d_v = Σ p d_out      d_score = p (d_out · v − delta)      d_q = scale Σ d_score k      d_k = scale Σ d_score q
 * Queries and keys get a kernel each. That computes the scores twice, but gives every sum one owner and no atomics.
 */
import { type Kernel, oneThreadEach } from "../kernel.ts";
import type { AttentionSpec, AttentionVariant, Window } from "./spec.ts";
import { KEYS_AND_VALUES, Sweep } from "./sweep.ts";

const SHARED_BUFFERS = {
  q: "read quads",
  kv: "read quads",
  spans: "read ints",
  d_out: "read quads",
  terms: "read quads",
} as const;

type SharedBuffer = keyof typeof SHARED_BUFFERS | "bias";

const PROBABILITY = /* wgsl */ `
  fn probability(score: f32, lse: f32, is_seen: bool) -> f32 {
    return select(0.0, exp(min(score - lse, 0)), is_seen);
  }`;

/** `terms` is [rows, 2]: the lse and the delta of each head of each query, side by side for a single load. */
export function attentionDeltaKernel(rows: number, headDim: number): Kernel<"out" | "d_out" | "lse" | "terms"> {
  return {
    name: "attention-delta",
    buffers: { out: "read quads", d_out: "read quads", lse: "read floats", terms: "write quads" },
    sizes: { quads: headDim / 4 },
    grid: oneThreadEach(rows),
    code: () => /* wgsl */ `
      // One invocation owns one head of one query.
      fn run(row: u32) {
        var sum = vec4f(0);
        for (var quad = row * params.quads; quad < (row + 1) * params.quads; quad++) {
          sum += load_out(quad) * load_d_out(quad);
        }
        store_terms(row, vec4f(load_lse(row), sum4(sum), 0, 0));
      }`,
    flops: 2 * rows * headDim,
  };
}

export function queryGradientKernel(
  spec: AttentionSpec,
  variant: AttentionVariant,
  keys: Window,
): Kernel<SharedBuffer | "d_q" | "d_biases"> {
  const sweep = new Sweep(spec, variant, "queries", keys);
  const addKey = (r: number): string => /* wgsl */ `{
      let p = probability(params.scale * ${sweep.dot(`q${r}`, "k")}${sweep.bias.term(r, "head")}, lse_${r}, sees_${r});
    let d_score = p * (${sweep.dot(`d_out${r}`, "v")} - delta_${r});
    let d_product = params.scale * d_score;
    ${sweep.eachQuad((j) => `d_q${r}_${j} += d_product * k_${j};`)}
    ${sweep.bias.addGradient(r, "d_score")}
  }`;
  return {
    name: `attention-dq/${variant.name}`,
    buffers: {
      ...SHARED_BUFFERS,
      bias: sweep.bias.binding,
      d_q: "write quads",
      d_biases: sweep.bias.binding && "update floats",
    },
    sizes: sweep.sizes,
    scalars: { scale: spec.scale },
    grid: sweep.grid,
    code: () => /* wgsl */ `
      ${sweep.declarations()}
      ${PROBABILITY}

      // One invocation owns ROWS queries of one head.
      fn run(task: u32) {
        ${sweep.start()}
        let kv_head = head / (params.heads / params.kv_heads);
        ${sweep.rows(
          (r) => /* wgsl */ `
            ${sweep.eachQuad((j) => `let q${r}_${j} = load_q(q_start(token_${r}, head) + ${j});`)}
            ${sweep.eachQuad((j) => `let d_out${r}_${j} = load_d_out(q_start(token_${r}, head) + ${j});`)}
            ${sweep.eachQuad((j) => `var d_q${r}_${j} = vec4f(0);`)}
            let lse_${r} = load_terms(token_${r} * params.heads + head).x;
            let delta_${r} = load_terms(token_${r} * params.heads + head).y;
            ${sweep.bias.startGradient(r)}`,
        )}
        ${sweep.loop(KEYS_AND_VALUES, sweep.rows(addKey))}
        ${sweep.rows(
          (r) => /* wgsl */ `
            if (is_real_${r}) {
              ${sweep.eachQuad((j) => `store_d_q(q_start(token_${r}, head) + ${j}, d_q${r}_${j});`)}
              ${sweep.bias.endGradient(r)}
            }`,
        )}
      }`,
    flops: 3 * sweep.flopsPerProduct,
  };
}

const QUERIES_AND_GRADIENTS = [
  { name: "q", buffer: "q", start: "q_start(other, q_head)" },
  { name: "d_out", buffer: "d_out", start: "q_start(other, q_head)" },
] as const;

export function keyValueGradientKernel(
  spec: AttentionSpec,
  variant: AttentionVariant,
  queries: Window,
): Kernel<SharedBuffer | "d_kv"> {
  const sweep = new Sweep(spec, variant, "keys", queries);
  const addQuery = (r: number): string => /* wgsl */ `{
      let p = probability(params.scale * ${sweep.dot("q", `k${r}`)}${sweep.bias.term(r, "q_head")}, lse, sees_${r});
      let d_product = params.scale * p * (${sweep.dot("d_out", `v${r}`)} - delta);
      ${sweep.eachQuad((j) => `d_k${r}_${j} += d_product * q_${j};`)}
      ${sweep.eachQuad((j) => `d_v${r}_${j} += p * d_out_${j};`)}
    }`;
  return {
    name: `attention-dkv/${variant.name}`,
    buffers: { ...SHARED_BUFFERS, bias: sweep.bias.binding, d_kv: "write quads" },
    sizes: sweep.sizes,
    scalars: { scale: spec.scale },
    grid: sweep.grid,
    code: () => /* wgsl */ `
      ${sweep.declarations()}
      ${PROBABILITY}

      // One invocation owns ROWS keys and values of one head, and visits each query head that shares it.
      fn run(task: u32) {
        ${sweep.start()}
        ${sweep.rows(
          (r) => /* wgsl */ `
            ${sweep.eachQuad((j) => `let k${r}_${j} = load_kv(k_start(token_${r}, head) + ${j});`)}
            ${sweep.eachQuad((j) => `let v${r}_${j} = load_kv(v_start(token_${r}, head) + ${j});`)}
            ${sweep.eachQuad((j) => `var d_k${r}_${j} = vec4f(0);`)}
            ${sweep.eachQuad((j) => `var d_v${r}_${j} = vec4f(0);`)}`,
        )}
        let group = params.heads / params.kv_heads;
        for (var q_head = head * group; q_head < (head + 1) * group; q_head++) {
          ${sweep.loop(
            QUERIES_AND_GRADIENTS,
            /* wgsl */ `
              let terms = load_terms(other * params.heads + q_head);
              let lse = terms.x;
              let delta = terms.y;
              ${sweep.rows(addQuery)}`,
          )}
        }
        ${sweep.rows(
          (r) => /* wgsl */ `
            if (is_real_${r}) {
              ${sweep.eachQuad((j) => `store_d_kv(k_start(token_${r}, head) + ${j}, d_k${r}_${j});`)}
              ${sweep.eachQuad((j) => `store_d_kv(v_start(token_${r}, head) + ${j}, d_v${r}_${j});`)}
            }`,
        )}
      }`,
    flops: 4 * sweep.flopsPerProduct,
  };
}
