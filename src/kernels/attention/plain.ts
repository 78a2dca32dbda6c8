/**
 * The FlashAttention to read first: one invocation for each row, and ordinary loops. forward.ts and backward.ts give
 * the mathematics, and shared.ts has the helpers, such as `range_of` for the mask and `q_start` for a head's address.
 *
 * This variant is slow on a GPU, because a whole row does not fit in a thread's registers, and because no load is
 * shared between rows. tiled.ts mends both.
 */
import { oneThreadEach } from "../kernel.ts";
import { ifBiased } from "./bias.ts";
import { ifDropping } from "./dropout.ts";
import { type AttentionSpec, type FlashKernel, type FlashVariant, widestQuads } from "./spec.ts";

export const PLAIN: Pick<FlashVariant, "suits" | "body" | "passesPerRow"> = {
  suits: "readers",
  body: (kernel, spec, outer) => ({
    grid: oneThreadEach(outer.sequences * outer.length * outer.heads),
    code: () => scoreFunction(kernel, spec) + { forward, dq: queryGradient, dkv: keyValueGradient }[kernel](spec),
  }),
  passesPerRow: (spec) => 4 * widestQuads(spec),
};

function scoreFunction(kernel: FlashKernel, spec: AttentionSpec): string {
  const tokens = kernel === "dkv" ? "key, range_of(key), query" : "query, range_of(query), key";
  return /* wgsl */ `

    // The scale is usually 1 / √headDim. A model with a position bias adds that here too.
    fn score_of(query: u32, key: u32, head: u32) -> f32 {
      var sum = 0.0;
      for (var quad = 0u; quad < QUADS; quad++) {
        sum += dot(load_q(q_start(query, head) + quad), load_kv(k_start(key, kv_head_of(head)) + quad));
      }
      return params.scale * sum${ifBiased(spec, ` + bias_of(${tokens}, head)`)};
    }`;
}

function forward(spec: AttentionSpec): string {
  return /* wgsl */ `

    // One invocation owns one head of one query.
    fn run(task: u32) {
      let query = task / params.heads;
      let head = task % params.heads;
      let keys = in_window(query, range_of(query));

      // The online softmax keeps the highest score so far, and two sums whose weights are relative to that score.
      var max_score = FLOOR;
      var sum_exp = 0.0;
      var out = array<vec4f, VALUE_QUADS>();

      for (var key = keys.x; key < keys.y; key++) {
        let score = score_of(query, key, head);
        // A new highest score rescales all that was summed before. No argument of exp is positive, so none overflows.
        let new_max = max(max_score, score);
        let rescale = exp(max_score - new_max);
        let weight = exp(score - new_max);
        max_score = new_max;
        sum_exp = sum_exp * rescale + weight;${ifDropping(spec, "\nlet kept_weight = weight * kept(load_row_keys(task), key);")}
        for (var quad = 0u; quad < VALUE_QUADS; quad++) {
          out[quad] = out[quad] * rescale + ${ifDropping(spec, "kept_")}weight * load_kv(v_start(key, kv_head_of(head)) + quad);
        }
      }

      sum_exp = max(sum_exp, 1); // The highest score has the weight 1, so this matters only if no key was seen.
      store_lse(task, max_score + log(sum_exp));
      for (var quad = 0u; quad < VALUE_QUADS; quad++) { store_out(out_start(query, head) + quad, out[quad] / sum_exp); }
    }`;
}

function pairGradient(spec: AttentionSpec): string {
  const timesKept = ifDropping(spec, " * kept(u32(terms.z), key)");
  return /* wgsl */ `

    struct Pair { probability: f32, d_score: f32 }

    // The forward pass saved each query's log-sum-exp, so a probability can be remade from its score alone.
    fn pair_of(query: u32, key: u32, head: u32) -> Pair {
      let terms = load_terms(query * params.heads + head);
      let lse = terms.x;
      let delta = terms.y;
      // The min keeps rounding from making a probability above 1.
      let probability = exp(min(score_of(query, key, head) - lse, 0));
      var d_probability = 0.0;
      for (var quad = 0u; quad < VALUE_QUADS; quad++) {
        d_probability += dot(load_d_out(out_start(query, head) + quad), load_kv(v_start(key, kv_head_of(head)) + quad));
      }
      return Pair(probability${timesKept}, probability * (d_probability${timesKept} - delta));
    }`;
}

function queryGradient(spec: AttentionSpec): string {
  return /* wgsl */ `${pairGradient(spec)}

    // One invocation owns one head of one query.
    fn run(task: u32) {
      let query = task / params.heads;
      let head = task % params.heads;
      let keys = in_window(query, range_of(query));
      var d_q = array<vec4f, QUADS>();${ifBiased(spec, "\nvar d_far = vec2f(0);")}

      for (var key = keys.x; key < keys.y; key++) {
        let pair = pair_of(query, key, head);
        for (var quad = 0u; quad < QUADS; quad++) {
          d_q[quad] += params.scale * pair.d_score * load_kv(k_start(key, kv_head_of(head)) + quad);
        }${ifBiased(spec, "\nd_far += note_bias_gradient(query, range_of(query), key, head, pair.d_score);")}
      }

      for (var quad = 0u; quad < QUADS; quad++) { store_d_q(q_start(query, head) + quad, d_q[quad]); }
      ${ifBiased(spec, "add_far_bias_gradients(query, head, d_far);")}
    }`;
}

function keyValueGradient(spec: AttentionSpec): string {
  return /* wgsl */ `${pairGradient(spec)}

    // One invocation owns one head of one key and its value, and visits every query that sees them.
    fn run(task: u32) {
      let key = task / params.outer_heads;
      let split = head_split(task % params.outer_heads);
      let queries = in_window(key, range_of(key));
      var d_k = array<vec4f, QUADS>();
      var d_v = array<vec4f, VALUE_QUADS>();

      for (var head = split.first_head; head < split.end_head; head++) {
        for (var query = queries.x; query < queries.y; query++) {
          let pair = pair_of(query, key, head);
          for (var quad = 0u; quad < QUADS; quad++) {
            d_k[quad] += params.scale * pair.d_score * load_q(q_start(query, head) + quad);
          }
          for (var quad = 0u; quad < VALUE_QUADS; quad++) {
            d_v[quad] += pair.probability * load_d_out(out_start(query, head) + quad);
          }
        }
      }

      let k_at = split.start + k_start(key, split.kv_head);
      let v_at = split.start + v_start(key, split.kv_head);
      for (var quad = 0u; quad < QUADS; quad++) { store_d_kv(k_at + quad, d_k[quad]); }
      for (var quad = 0u; quad < VALUE_QUADS; quad++) { store_d_kv(v_at + quad, d_v[quad]); }
    }`;
}
