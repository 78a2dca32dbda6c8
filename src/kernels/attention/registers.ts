/**
 * FlashAttention for CPUs, where loads are slow and a barrier is slower still. These are the loops of plain.ts,
 * unrolled, so read that file first. An invocation keeps a few whole rows of the outer loop in named variables, so each
 * row of the inner loop is loaded once for all of them. With two queries of two quads each:
 *
 *   q0_0 q0_1    out0_0 out0_1    max_score_0  sum_exp_0
 *   q1_0 q1_1    out1_0 out1_1    max_score_1  sum_exp_1      each key k_0 k_1 and value v_0 v_1 serves both rows
 *
 * On a GPU, those variables would not fit in a thread's registers.
 */

import { ceilDiv } from "../../util/math.ts";
import { oneThreadEach, unroll } from "../kernel.ts";
import { ifBiased } from "./bias.ts";
import { ifDropping } from "./dropout.ts";
import { type AttentionSpec, type FlashVariant, valueDimOf } from "./spec.ts";

export function inRegisters(rows: number): Pick<FlashVariant, "suits" | "body" | "passesPerRow"> {
  return {
    suits: "cpu",
    body(kernel, spec, outer) {
      const tiles = ceilDiv(outer.length, rows);
      return {
        grid: oneThreadEach(outer.sequences * tiles * outer.heads, 32),
        sizes: { tiles },
        code: () => ({ forward, dq: queryGradient, dkv: keyValueGradient })[kernel](spec, unrollersOf(spec, rows)),
      };
    },
    passesPerRow: () => 1,
  };
}

type Repeat = (line: (index: number) => string) => string;

/** Helpers that repeat a line of WGSL, for each row that an invocation owns or for each quad of a vector. */
interface Unrollers {
  rows: number;
  eachRow: Repeat;
  /** Repeats a line for each quad of a query or a key. */
  eachQuad: Repeat;
  eachValueQuad: Repeat;
  /** The dot product of two vectors held as `left_0`, `left_1`, … */
  dot(left: string, right: string): string;
  valueDot(left: string, right: string): string;
}

function unrollersOf(spec: AttentionSpec, rows: number): Unrollers {
  const [quads, valueQuads] = [spec.headDim / 4, valueDimOf(spec) / 4];
  const dotOver = (count: number) => (left: string, right: string) =>
    `sum4(${unroll(count, (quad) => `${left}_${quad} * ${right}_${quad}`, " + ")})`;
  return {
    rows,
    eachRow: (line) => unroll(rows, line),
    eachQuad: (line) => unroll(quads, line),
    eachValueQuad: (line) => unroll(valueQuads, line),
    dot: dotOver(quads),
    valueDot: dotOver(valueQuads),
  };
}

/**
 * WGSL that defines `outer_head`, `inner_range` and, for each row r that the invocation owns, `token_r` and `range_r`.
 * Rows past the end of the sequence repeat the last one, and are never stored.
 */
function findRows({ rows, eachRow }: Unrollers): string {
  return /* wgsl */ `
    let outer_head = task % params.outer_heads;
    let sequence = task / params.outer_heads / params.tiles;
    let first = sequence * params.outer_length + task / params.outer_heads % params.tiles * ${rows};
    let last = (sequence + 1) * params.outer_length - 1;
    ${eachRow((r) => `let token_${r} = min(first + ${r}, last);\nlet range_${r} = range_of(token_${r});`)}
    // A later token's range never starts or ends earlier, so the first row's range and the last's bound them all.
    let inner_range = in_window(first, vec2u(range_0.x, range_${rows - 1}.y));`;
}

function sees(r: number): string {
  return `let sees = range_${r}.x <= inner && inner < range_${r}.y;`;
}

function bias(spec: AttentionSpec, r: number): string {
  return ifBiased(spec, ` + bias_of(token_${r}, range_${r}, inner, head)`);
}

function loadKeyAndValue({ eachQuad, eachValueQuad }: Unrollers): string {
  return /* wgsl */ `
    ${eachQuad((j) => `let k_${j} = load_kv(k_start(inner, kv_head) + ${j});`)}
    ${eachValueQuad((j) => `let v_${j} = load_kv(v_start(inner, kv_head) + ${j});`)}`;
}

function forward(spec: AttentionSpec, unrollers: Unrollers): string {
  const { rows, eachRow, eachQuad, eachValueQuad, dot } = unrollers;
  return /* wgsl */ `

    // One invocation owns ${rows} queries of one head.
    fn run(task: u32) {
      ${findRows(unrollers)}
      let head = outer_head;
      let kv_head = kv_head_of(head);
      ${eachRow(
        (r) => /* wgsl */ `
          ${eachQuad((j) => `let q${r}_${j} = load_q(q_start(token_${r}, head) + ${j});`)}
          ${eachValueQuad((j) => `var out${r}_${j} = vec4f(0);`)}
          var max_score_${r} = FLOOR;
          var sum_exp_${r} = 0.0;${ifDropping(spec, `\nlet row_key_${r} = load_row_keys(token_${r} * params.heads + head);`)}`,
      )}
      for (var inner = inner_range.x; inner < inner_range.y; inner++) {
        ${loadKeyAndValue(unrollers)}
        ${eachRow(
          (r) => /* wgsl */ `{
            ${sees(r)}
            let score = select(FLOOR, params.scale * ${dot(`q${r}`, "k")}${bias(spec, r)}, sees);
            let new_max = max(max_score_${r}, score);
            let rescale = exp(max_score_${r} - new_max);
            let weight = select(0.0, exp(score - new_max), sees);
            max_score_${r} = new_max;
            sum_exp_${r} = sum_exp_${r} * rescale + weight;${ifDropping(spec, `\nlet kept_weight = weight * kept(row_key_${r}, inner);`)}
            ${eachValueQuad((j) => `out${r}_${j} = out${r}_${j} * rescale + ${ifDropping(spec, "kept_")}weight * v_${j};`)}
          }`,
        )}
      }
      ${eachRow(
        (r) => /* wgsl */ `
          if (first + ${r} <= last) {
            // The highest score has the weight 1, so the max matters only if no key was seen.
            let sum_exp = max(sum_exp_${r}, 1);
            store_lse(token_${r} * params.heads + head, max_score_${r} + log(sum_exp));
            ${eachValueQuad((j) => `store_out(out_start(token_${r}, head) + ${j}, out${r}_${j} / sum_exp);`)}
          }`,
      )}
    }`;
}

const PROBABILITY = /* wgsl */ `

  fn probability(score: f32, lse: f32, is_seen: bool) -> f32 {
    return select(0.0, exp(min(score - lse, 0)), is_seen);
  }`;

function queryGradient(spec: AttentionSpec, unrollers: Unrollers): string {
  const { rows, eachRow, eachQuad, eachValueQuad, dot, valueDot } = unrollers;
  return /* wgsl */ `${PROBABILITY}

    // One invocation owns ${rows} queries of one head.
    fn run(task: u32) {
      ${findRows(unrollers)}
      let head = outer_head;
      let kv_head = kv_head_of(head);
      ${eachRow(
        (r) => /* wgsl */ `
          ${eachQuad((j) => `let q${r}_${j} = load_q(q_start(token_${r}, head) + ${j});`)}
          ${eachValueQuad((j) => `let d_out${r}_${j} = load_d_out(out_start(token_${r}, head) + ${j});`)}
          ${eachQuad((j) => `var d_q${r}_${j} = vec4f(0);`)}
          let lse_${r} = load_terms(token_${r} * params.heads + head).x;
          let delta_${r} = load_terms(token_${r} * params.heads + head).y;${ifDropping(spec, `\nlet row_key_${r} = u32(load_terms(token_${r} * params.heads + head).z);`)}
          ${ifBiased(spec, `var d_far_${r} = vec2f(0);`)}`,
      )}
      for (var inner = inner_range.x; inner < inner_range.y; inner++) {
        ${loadKeyAndValue(unrollers)}
        ${eachRow(
          (r) => /* wgsl */ `{
            ${sees(r)}
            let p = probability(params.scale * ${dot(`q${r}`, "k")}${bias(spec, r)}, lse_${r}, sees);
            let d_score = p * (${valueDot(`d_out${r}`, "v")}${ifDropping(spec, ` * kept(row_key_${r}, inner)`)} - delta_${r});
            let d_product = params.scale * d_score;
            ${eachQuad((j) => `d_q${r}_${j} += d_product * k_${j};`)}
            ${ifBiased(spec, `if (sees && first + ${r} <= last) { d_far_${r} += note_bias_gradient(token_${r}, range_${r}, inner, head, d_score); }`)}
          }`,
        )}
      }
      ${eachRow(
        (r) => /* wgsl */ `
          if (first + ${r} <= last) {
            ${eachQuad((j) => `store_d_q(q_start(token_${r}, head) + ${j}, d_q${r}_${j});`)}
            ${ifBiased(spec, `add_far_bias_gradients(token_${r}, head, d_far_${r});`)}
          }`,
      )}
    }`;
}

function keyValueGradient(spec: AttentionSpec, unrollers: Unrollers): string {
  const { rows, eachRow, eachQuad, eachValueQuad, dot, valueDot } = unrollers;
  const timesKept = ifDropping(spec, " * m");
  return /* wgsl */ `${PROBABILITY}

    // One invocation owns ${rows} keys and values of one head, and visits each query head that shares it.
    fn run(task: u32) {
      ${findRows(unrollers)}
      let split = head_split(outer_head);
      ${eachRow(
        (r) => /* wgsl */ `
          ${eachQuad((j) => `let k${r}_${j} = load_kv(k_start(token_${r}, split.kv_head) + ${j});`)}
          ${eachValueQuad((j) => `let v${r}_${j} = load_kv(v_start(token_${r}, split.kv_head) + ${j});`)}
          ${eachQuad((j) => `var d_k${r}_${j} = vec4f(0);`)}
          ${eachValueQuad((j) => `var d_v${r}_${j} = vec4f(0);`)}`,
      )}
      for (var head = split.first_head; head < split.end_head; head++) {
        for (var inner = inner_range.x; inner < inner_range.y; inner++) {
          ${eachQuad((j) => `let q_${j} = load_q(q_start(inner, head) + ${j});`)}
          ${eachValueQuad((j) => `let d_out_${j} = load_d_out(out_start(inner, head) + ${j});`)}
          let terms = load_terms(inner * params.heads + head);
          let lse = terms.x;
          let delta = terms.y;
          ${eachRow(
            (r) => /* wgsl */ `{
              ${sees(r)}
              let p = probability(params.scale * ${dot("q", `k${r}`)}${bias(spec, r)}, lse, sees);${ifDropping(spec, `\nlet m = kept(u32(terms.z), token_${r});`)}
              let d_product = params.scale * p * (${valueDot("d_out", `v${r}`)}${timesKept} - delta);
              ${eachQuad((j) => `d_k${r}_${j} += d_product * q_${j};`)}
              ${eachValueQuad((j) => `d_v${r}_${j} += p${timesKept} * d_out_${j};`)}
            }`,
          )}
        }
      }
      ${eachRow(
        (r) => /* wgsl */ `
          if (first + ${r} <= last) {
            ${eachQuad((j) => `store_d_kv(split.start + k_start(token_${r}, split.kv_head) + ${j}, d_k${r}_${j});`)}
            ${eachValueQuad((j) => `store_d_kv(split.start + v_start(token_${r}, split.kv_head) + ${j}, d_v${r}_${j});`)}
          }`,
      )}
    }`;
}
