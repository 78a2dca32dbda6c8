/**
 * Tiled FlashAttention, for GPUs. The steps are those of plain.ts, so read that file first. Here a workgroup owns a
 * tile of 32 rows of one head, and its inner loop takes a block of up to 64 rows at a time. Each step is then a small
 * matmul, in which every loaded number serves many rows (see tile-products.ts). In the forward pass:
 *
 *   for each block of the keys:
 *     scores  = Q tile · K blockᵀ                      [32, block], spread over the threads' registers
 *     weights = exp(scores − each row's maximum)       the online softmax
 *     out     = out · rescale + weights · V block      [32, value size], also in registers
 *
 * As in FlashAttention-2, tiles of queries run in parallel, and the output is divided by its sum only once, at the end.
 *
 * Dao 2023, "FlashAttention-2: Faster Attention with Better Parallelism and Work Partitioning", arXiv:2307.08691.
 */

import { ceilDiv } from "../../util/math.ts";
import { oneWorkgroupEach, unroll } from "../kernel.ts";
import { ifBiased } from "./bias.ts";
import { ifDropping } from "./dropout.ts";
import { type AttentionSpec, type FlashVariant, valueDimOf, widestQuads } from "./spec.ts";
import {
  accumulator,
  dotProducts,
  type HeadVector,
  ROW_GROUPS,
  rowReduction,
  rowsPerThread,
  TILE_ROWS,
  tileDeclarations,
} from "./tile-products.ts";

export type TiledVariant = FlashVariant & { columns: number };

/** A variant in which `columns` threads share every four rows of the tile. */
export function tiled(columns: number): Omit<TiledVariant, "name" | "change"> {
  return {
    columns,
    suits: "gpu",
    body(kernel, spec, outer) {
      const tiles = ceilDiv(outer.length, TILE_ROWS);
      const copies = kernel === "dkv" ? outer.heads / spec.kvHeads : 1; // d_kv has a copy for each split of the heads.
      const run = { forward, dq: queryGradient, dkv: keyValueGradient }[kernel];
      return {
        grid: oneWorkgroupEach(outer.sequences * tiles * outer.innerSplits * outer.heads, ROW_GROUPS * columns),
        sizes: { tiles, inner_splits: outer.innerSplits, tokens_per_split: copies * outer.sequences * outer.length },
        code: () => tileDeclarations(columns) + maskedScores(spec, columns) + run(spec, columns),
      };
    },
    passesPerRow: (spec) => ceilDiv(widestQuads(spec), columns),
  };
}

function vectorsOf(spec: AttentionSpec): Record<"queries" | "keys" | "values" | "dOuts", HeadVector> {
  const [quads, valueQuads] = [spec.headDim / 4, valueDimOf(spec) / 4];
  return {
    queries: { buffer: "q", start: "q_start", quads },
    keys: { buffer: "kv", start: "k_start", quads },
    values: { buffer: "kv", start: "v_start", quads: valueQuads },
    dOuts: { buffer: "d_out", start: "out_start", quads: valueQuads },
  };
}

/** Repeats a line for each row of the block that a thread takes. `inner` is the WGSL for that row's token. */
function eachInnerRow(columns: number, line: (j: number, inner: string) => string): string {
  return unroll(rowsPerThread(columns), (j) => line(j, `block + column() + ${j * columns}`));
}

/** Dropout's factors for a thread's four queries, whose random keys are in `row_keys`, and the key token `inner`. */
function timesKept(spec: AttentionSpec, inner: string): string {
  return ifDropping(spec, ` * kept4(row_keys, vec4u(${inner}))`);
}

/** WGSL for a thread's part of a [tile, block] matrix, with each entry times dropout's factor for it. */
function dropped(
  spec: AttentionSpec,
  columns: number,
  matrix: string,
  times: (j: number, inner: string) => string,
): string {
  return ifDropping(
    spec,
    `Scores(\n${eachInnerRow(columns, (j, inner) => `${matrix}[${j}]${times(j, inner)},`)}\n)`,
    matrix,
  );
}

function rangeOfRow(r: number): string {
  return `vec2u(rows.starts[${r}], rows.ends[${r}])`;
}

function maskedScores(spec: AttentionSpec, columns: number): string {
  const biases = (inner: string): string =>
    ` + vec4f(${unroll(4, (r) => `bias_of(rows.tokens[${r}], ${rangeOfRow(r)}, ${inner}, head)`, ", ")})`;
  return /* wgsl */ `

    // A hidden score is set far below even FLOOR, so that its exp is zero relative to any maximum or log-sum-exp.
    fn masked(tile: Tile, rows: Rows, block: u32, head: u32, products: Scores) -> Scores {
      return Scores(
        ${eachInnerRow(columns, (j, inner) => `select(vec4f(2 * FLOOR), params.scale * products[${j}]${ifBiased(spec, biases(inner))}, sees(tile, rows, ${inner})),`)}
      );
    }`;
}

/**
 * Under a causal mask, the last queries have the most keys. Their tiles start first, so that the launch does not end
 * with a few slow workgroups running alone.
 */
const LAST_TILE_FIRST = "locate((params.tasks - 1 - task) / params.outer_heads)";

function forward(spec: AttentionSpec, columns: number): string {
  const { queries, keys, values } = vectorsOf(spec);
  const out = accumulator("out", columns, values);
  return /* wgsl */ `
    ${dotProducts("queries_dot_keys", columns, queries, keys)}
    ${rowReduction("max")}
    ${rowReduction("sum")}

    // A workgroup owns a tile of queries of one head.
    fn run(task: u32) {
      let tile = ${LAST_TILE_FIRST};
      let head = task % params.outer_heads;
      let kv_head = kv_head_of(head);
      let rows = rows_of(tile);
      var max_score = vec4f(FLOOR);
      var thread_sum_exp = vec4f(0); // This sums only the keys that this thread scores.
      ${out.declare}${ifDropping(spec, `\nlet row_keys = vec4u(${unroll(4, (r) => `load_row_keys(rows.tokens[${r}] * params.heads + head)`, ", ")});`)}

      for (var block = tile.inner.x; block < tile.inner.y; block += BLOCK) {
        let scores = masked(tile, rows, block, head, queries_dot_keys(tile, head, block, kv_head));

        // The online softmax: a new highest score rescales all that was summed before, so exp never overflows.
        var thread_max = max_score;
        ${eachInnerRow(columns, (j) => `thread_max = max(thread_max, scores[${j}]);`)}
        let new_max = row_max(thread_max);
        let rescale = exp(max_score - new_max);
        let weights = Scores(${unroll(rowsPerThread(columns), (j) => `exp(scores[${j}] - new_max)`, ", ")});
        max_score = new_max;
        thread_sum_exp = thread_sum_exp * rescale + ${unroll(rowsPerThread(columns), (j) => `weights[${j}]`, " + ")};
        ${out.scale("rescale")}
        ${out.add(
          dropped(spec, columns, "weights", (_, inner) => timesKept(spec, inner)),
          "kv_head",
        )}
      }

      // The highest score has the weight 1, so the max matters only if no key was seen.
      let sum_exp = max(row_sum(thread_sum_exp), vec4f(1));
      ${out.scale("(1 / sum_exp)")}
      ${out.store("out", (token) => `out_start(${token}, head)`)}
      let lse = max_score + log(sum_exp);
      ${unroll(4, (r) => `if (rows.is_real[${r}] && column() == 0) { store_lse((tile.skipped + rows.tokens[${r}]) * params.heads + head, lse[${r}]); }`)}
    }`;
}

function queryGradient(spec: AttentionSpec, columns: number): string {
  const { queries, keys, values, dOuts } = vectorsOf(spec);
  const dQ = accumulator("d_q", columns, keys);
  const noteBiasGradients = (j: number, inner: string): string =>
    unroll(
      4,
      (r) =>
        `if (rows.is_real[${r}] && sees(tile, rows, ${inner})[${r}]) { d_far[${r}] += note_bias_gradient(rows.tokens[${r}], ${rangeOfRow(r)}, ${inner}, head, d_scores[${j}][${r}]); }`,
    );
  const addFarBiasGradients = /* wgsl */ `
    let far_totals = transpose(mat2x4f(row_sum(transpose(d_far)[0]), row_sum(transpose(d_far)[1])));
    ${unroll(4, (r) => `if (rows.is_real[${r}] && column() == 0) { add_far_bias_gradients(rows.tokens[${r}], head, far_totals[${r}]); }`)}`;
  return /* wgsl */ `
    ${dotProducts("queries_dot_keys", columns, queries, keys)}
    ${dotProducts("d_outs_dot_values", columns, dOuts, values)}
    ${ifBiased(spec, rowReduction("sum"))}

    // A workgroup owns a tile of queries of one head.
    fn run(task: u32) {
      let tile = ${LAST_TILE_FIRST};
      let head = task % params.outer_heads;
      let kv_head = kv_head_of(head);
      let rows = rows_of(tile);
      let terms = transpose(mat4x4f(${unroll(4, (r) => `load_terms(rows.tokens[${r}] * params.heads + head)`, ", ")}));
      let lse = terms[0];
      let delta = terms[1];${ifDropping(spec, "\nlet row_keys = vec4u(terms[2]);")}
      ${dQ.declare}
      ${ifBiased(spec, "var d_far = mat4x2f();")}

      for (var block = tile.inner.x; block < tile.inner.y; block += BLOCK) {
        let scores = masked(tile, rows, block, head, queries_dot_keys(tile, head, block, kv_head));
        let d_probabilities = d_outs_dot_values(tile, head, block, kv_head);
        let d_scores = Scores(
          ${eachInnerRow(columns, (j, inner) => `exp(min(scores[${j}] - lse, vec4f(0))) * (d_probabilities[${j}]${timesKept(spec, inner)} - delta),`)}
        );
        ${ifBiased(spec, eachInnerRow(columns, noteBiasGradients))}
        ${dQ.add("params.scale * d_scores", "kv_head")}
      }

      ${dQ.store("d_q", (token) => `q_start(${token}, head)`)}
      ${ifBiased(spec, addFarBiasGradients)}
    }`;
}

function keyValueGradient(spec: AttentionSpec, columns: number): string {
  const { queries, keys, values, dOuts } = vectorsOf(spec);
  const [dK, dV] = [accumulator("d_k", columns, queries), accumulator("d_v", columns, dOuts)];
  const timesKeptBy = (j: number): string => ifDropping(spec, ` * kept4(vec4u(u32(terms_${j}.z)), rows.tokens)`);
  return /* wgsl */ `
    ${dotProducts("keys_dot_queries", columns, keys, queries)}
    ${dotProducts("values_dot_d_outs", columns, values, dOuts)}

    // A workgroup owns a tile of keys and values of one head. So its scores are [keys, queries], which is the transpose
    // of the other kernels' scores.
    fn run(task: u32) {
      let tile = locate(task / params.outer_heads);
      let split = head_split(task % params.outer_heads);
      let rows = rows_of(tile);
      ${dK.declare}
      ${dV.declare}

      for (var head = split.first_head; head < split.end_head; head++) {
        for (var block = tile.inner.x; block < tile.inner.y; block += BLOCK) {
          // Each query's log-sum-exp is in x, and its delta in y.${ifDropping(spec, " Its key for dropout is in z.")}
          ${eachInnerRow(columns, (j, inner) => `let terms_${j} = load_terms(min(${inner}, tile.inner.y - 1) * params.heads + head).${ifDropping(spec, "xyz", "xy")};`)}
          let scores = masked(tile, rows, block, head, keys_dot_queries(tile, split.kv_head, block, head));
          let probabilities = Scores(
            ${eachInnerRow(columns, (j) => `exp(min(scores[${j}] - terms_${j}.x, vec4f(0))),`)}
          );
          ${dV.add(dropped(spec, columns, "probabilities", timesKeptBy), "head")}

          let d_probabilities = values_dot_d_outs(tile, split.kv_head, block, head);
          let d_scores = Scores(
            ${eachInnerRow(columns, (j) => `probabilities[${j}] * (d_probabilities[${j}]${timesKeptBy(j)} - terms_${j}.y),`)}
          );
          ${dK.add("params.scale * d_scores", "head")}
        }
      }

      ${dK.store("d_kv", (token) => `split.start + k_start(${token}, split.kv_head)`)}
      ${dV.store("d_kv", (token) => `split.start + v_start(${token}, split.kv_head)`)}
    }`;
}
