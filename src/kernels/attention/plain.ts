/**
 * Flash attention to read first: one invocation for each row, and ordinary loops. forward.ts and backward.ts give the
 * mathematics. It is slow on a GPU, because a whole row does not fit in a thread's registers, and because no load is
 * shared between rows. tiled.ts mends both.
 */
import { oneThreadEach } from "../kernel.ts";
import { ifBiased } from "./bias.ts";
import { type AttentionSpec, type FlashVariant, widestQuads } from "./spec.ts";

export const PLAIN: Pick<FlashVariant, "suits" | "listing" | "passesPerRow"> = {
  suits: "readers",
  listing: (kernel, spec, own) => ({
    grid: oneThreadEach(own.sequences * own.length * own.heads),
    code: () => QUERY_DOT_KEY + { forward, dq: queryGradient, dkv: keyValueGradient }[kernel](spec),
  }),
  passesPerRow: (spec) => 4 * widestQuads(spec),
};

const QUERY_DOT_KEY = /* wgsl */ `

  fn query_dot_key(query: u32, key: u32, head: u32) -> f32 {
    var sum = 0.0;
    for (var quad = 0u; quad < QUADS; quad++) {
      sum += dot(load_q(q_start(query, head) + quad), load_kv(k_start(key, kv_head_of(head)) + quad));
    }
    return sum;
  }`;

function forward(spec: AttentionSpec): string {
  return /* wgsl */ `

    // One invocation owns one head of one query.
    fn run(task: u32) {
      let query = task / params.heads;
      let head = task % params.heads;
      let keys = in_window(query, range_of(query));

      // The online softmax: the highest score so far, and two sums whose weights are relative to it.
      var peak = FLOOR;
      var total = 0.0;
      var out = array<vec4f, VALUE_QUADS>();

      for (var key = keys.x; key < keys.y; key++) {
        let score = params.scale * query_dot_key(query, key, head)${ifBiased(spec, " + bias_of(query, range_of(query), key, head)")};
        // A new highest score shrinks all that came before it, so exp never overflows.
        let new_peak = max(peak, score);
        let shrink = exp(peak - new_peak);
        let weight = exp(score - new_peak);
        peak = new_peak;
        total = total * shrink + weight;
        for (var quad = 0u; quad < VALUE_QUADS; quad++) {
          out[quad] = out[quad] * shrink + weight * load_kv(v_start(key, kv_head_of(head)) + quad);
        }
      }

      total = max(total, 1); // The peak's own weight is 1, so this only matters when no key was seen.
      store_lse(task, peak + log(total));
      for (var quad = 0u; quad < VALUE_QUADS; quad++) { store_out(out_start(query, head) + quad, out[quad] / total); }
    }`;
}

const PAIR_GRADIENT = /* wgsl */ `

  struct Pair { probability: f32, d_score: f32 }

  // The forward pass saved each query's log-sum-exp, so a probability can be made again from its score alone.
  fn pair_of(query: u32, key: u32, head: u32, score: f32) -> Pair {
    let terms = load_terms(query * params.heads + head);
    let lse = terms.x;
    let delta = terms.y;
    let probability = exp(min(score - lse, 0));
    var d_probability = 0.0;
    for (var quad = 0u; quad < VALUE_QUADS; quad++) {
      d_probability += dot(load_d_out(out_start(query, head) + quad), load_kv(v_start(key, kv_head_of(head)) + quad));
    }
    return Pair(probability, probability * (d_probability - delta));
  }`;

function queryGradient(spec: AttentionSpec): string {
  return /* wgsl */ `${PAIR_GRADIENT}

    // One invocation owns one head of one query.
    fn run(task: u32) {
      let query = task / params.heads;
      let head = task % params.heads;
      let keys = in_window(query, range_of(query));
      var d_q = array<vec4f, QUADS>();${ifBiased(spec, "\nvar d_far = vec2f(0);")}

      for (var key = keys.x; key < keys.y; key++) {
        let score = params.scale * query_dot_key(query, key, head)${ifBiased(spec, " + bias_of(query, range_of(query), key, head)")};
        let pair = pair_of(query, key, head, score);
        for (var quad = 0u; quad < QUADS; quad++) {
          d_q[quad] += params.scale * pair.d_score * load_kv(k_start(key, kv_head_of(head)) + quad);
        }${ifBiased(spec, "\nd_far += note_bias_gradient(query, range_of(query), key, head, pair.d_score);")}
      }

      for (var quad = 0u; quad < QUADS; quad++) { store_d_q(q_start(query, head) + quad, d_q[quad]); }
      ${ifBiased(spec, "add_far_bias_gradients(query, head, d_far);")}
    }`;
}

function keyValueGradient(spec: AttentionSpec): string {
  return /* wgsl */ `${PAIR_GRADIENT}

    // One invocation owns one head of one key and its value, and visits every query that sees them.
    fn run(task: u32) {
      let key = task / params.own_heads;
      let part = head_part(task % params.own_heads);
      let queries = in_window(key, range_of(key));
      var d_k = array<vec4f, QUADS>();
      var d_v = array<vec4f, VALUE_QUADS>();

      for (var head = part.first_head; head < part.end_head; head++) {
        for (var query = queries.x; query < queries.y; query++) {
          let score = params.scale * query_dot_key(query, key, head)${ifBiased(spec, " + bias_of(key, range_of(key), query, head)")};
          let pair = pair_of(query, key, head, score);
          for (var quad = 0u; quad < QUADS; quad++) {
            d_k[quad] += params.scale * pair.d_score * load_q(q_start(query, head) + quad);
          }
          for (var quad = 0u; quad < VALUE_QUADS; quad++) {
            d_v[quad] += pair.probability * load_d_out(out_start(query, head) + quad);
          }
        }
      }

      for (var quad = 0u; quad < QUADS; quad++) { store_d_kv(part.start + k_start(key, part.kv_head) + quad, d_k[quad]); }
      for (var quad = 0u; quad < VALUE_QUADS; quad++) { store_d_kv(part.start + v_start(key, part.kv_head) + quad, d_v[quad]); }
    }`;
}
