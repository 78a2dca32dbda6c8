/**
 * Rotary position embedding (RoPE). Attention by itself cannot tell the order of tokens. RoPE treats a head of a query
 * or a key as pairs of numbers, and rotates each pair, as a point in a plane, by an angle that grows with the position:
 *
 *   (a, b) = (x[i], x[i + headDim / 2])      angle = position · theta^(−2i / headDim)
 *   (a, b) → (a·cos − b·sin, b·cos + a·sin)
 *
 * A dot product depends only on the angle between two vectors. So the score of a query at position 7 and a key at 5 is
 * the same as at 107 and 105: attention sees relative positions. The first pairs turn fast and tell neighbours apart,
 * and the last turn slowly and measure long distances. The pairing of i with i + headDim / 2 is Hugging Face's.
 *
 * The kernel also cuts the stacked projection `qkv` into the `q` and `kv` that attention takes, which saves a copy.
 * Values are moved but not rotated.
 *
 * Su et al. 2021, "RoFormer: Enhanced Transformer with Rotary Position Embedding", arXiv:2104.09864.
 */

import { ceilDiv, range } from "../../util/math.ts";
import { type Kernel, oneThreadEach } from "../kernel.ts";
import type { Tuning } from "../tuning.ts";
import { attentionFactor, type RopeScaling, scaledFrequencies } from "./scaling.ts";

export interface RopeSpec {
  tokens: number;
  heads: number;
  kvHeads: number;
  headDim: number;
}

/**
 * A table [positions, headDim], in which a row is the cosines of a position's angles and then their sines. The host
 * builds it, because WGSL promises little accuracy for sin and cos, and none beyond ±π.
 */
export function ropeTable(positions: number, headDim: number, theta: number, scaling?: RopeScaling): Float32Array {
  const factor = attentionFactor(scaling);
  return anglesTable(positions, ropeFrequencies(headDim / 2, theta, scaling)).map((value) => factor * value);
}

/** The angle, in radians, by which each pair turns from one position to the next. */
export function ropeFrequencies(pairs: number, theta: number, scaling?: RopeScaling): number[] {
  const unscaled = range(pairs).map((pair) => theta ** (-pair / pairs));
  return scaling ? scaledFrequencies(unscaled, theta, scaling) : unscaled;
}

/** The table for these frequencies. A pair with no frequency gets zeros for both its cosine and its sine. */
export function anglesTable(positions: number, frequencies: readonly (number | undefined)[]): Float32Array {
  const pairs = frequencies.length;
  const table = new Float32Array(2 * positions * pairs);
  for (const [pair, frequency] of frequencies.entries()) {
    for (let position = 0; frequency !== undefined && position < positions; position++) {
      table[2 * position * pairs + pair] = Math.cos(position * frequency);
      table[(2 * position + 1) * pairs + pair] = Math.sin(position * frequency);
    }
  }
  return table;
}

/** "backward" reads the gradients of `q` and `kv` and writes that of `qkv`, by the opposite rotation. */
export function ropeKernel(
  { tokens, heads, kvHeads, headDim }: RopeSpec,
  direction: "forward" | "backward",
  { adapterClass }: Tuning,
): Kernel<"qkv" | "q" | "kv" | "positions" | "table"> {
  const isForward = direction === "forward";
  const [stacked, cut] = isForward ? (["read", "write"] as const) : (["write", "read"] as const);
  const allHeads = heads + 2 * kvHeads;
  // On a GPU, neighbouring threads should read neighbouring quads. A CPU does better with one long loop.
  const threadsPerHead = adapterClass === "software" ? 1 : ceilDiv(headDim, 8);
  /** WGSL that moves one head between its place in `qkv` and its place in `part`, and rotates it if `isTurned`. */
  const moveHead = (part: string, isTurned: boolean): string => {
    const [inStack, inPart] = [
      ["qkv", "stacked"],
      [part, "cut"],
    ];
    const [[from, fromStart], [to, toStart]] = isForward ? [inStack, inPart] : [inPart, inStack];
    const load: Load = (quad) => `load_${from}(${fromStart} + ${quad})`;
    const store: Store = (quad, value) => `store_${to}(${toStart} + ${quad}, ${value});`;
    if (!isTurned) return `for (var j = first_quad; j < QUADS; j += THREADS_PER_HEAD) { ${store("j", load("j"))} }`;
    return (headDim % 8 === 0 ? turnWholeQuads : turnStraddlingQuads)(load, store);
  };
  return {
    name: isForward ? "rope" : "rope-dx",
    buffers: {
      qkv: `${stacked} quads`,
      q: `${cut} quads`,
      kv: `${cut} quads`,
      positions: "read ints",
      table: "read quads",
    },
    sizes: { tokens, heads, kv_heads: kvHeads },
    grid: oneThreadEach(tokens * allHeads * threadsPerHead),
    code: () => /* wgsl */ `
      const QUADS = ${headDim / 4}u;
      const THREADS_PER_HEAD = ${threadsPerHead}u;
      const TURN = ${isForward ? "1.0" : "-1.0"};

      // THREADS_PER_HEAD invocations share one head of one token. The neighbouring ones take the same head of the next
      // token, and so the same branch below. A GPU runs neighbours in lockstep, and is slower when they disagree.
      fn run(task: u32) {
        let head = task / THREADS_PER_HEAD / params.tokens;
        let token = task / THREADS_PER_HEAD % params.tokens;
        let first_quad = task % THREADS_PER_HEAD;
        let stacked = (token * (params.heads + 2 * params.kv_heads) + head) * QUADS;
        let angles = load_positions(token) * QUADS;
        if (head < params.heads) {
          let cut = (token * params.heads + head) * QUADS;
          ${moveHead("q", true)}
          return;
        }
        let cut = (token * 2 * params.kv_heads + head - params.heads) * QUADS;
        if (head < params.heads + params.kv_heads) {
          ${moveHead("kv", true)}
        } else {
          ${moveHead("kv", false)}
        }
      }`,
    flops: 3 * tokens * (heads + kvHeads) * headDim,
  };
}

type Load = (quad: string) => string;
type Store = (quad: string, value: string) => string;

function turnWholeQuads(load: Load, store: Store): string {
  return /* wgsl */ `for (var j = first_quad; j < QUADS / 2; j += THREADS_PER_HEAD) {
      let first = ${load("j")};
      let second = ${load("QUADS / 2 + j")};
      let cosine = load_table(angles + j);
      let sine = TURN * load_table(angles + QUADS / 2 + j);
      ${store("j", "first * cosine - second * sine")}
      ${store("QUADS / 2 + j", "second * cosine + first * sine")}
    }`;
}

/** With an odd number of quads, a head's second half starts mid-quad, so a quad's partners lie in two other quads. */
function turnStraddlingQuads(load: Load, store: Store): string {
  return /* wgsl */ `for (var j = first_quad; j < QUADS; j += THREADS_PER_HEAD) {
      let low = (j + QUADS / 2) % QUADS;
      let high = (low + 1) % QUADS;
      let partner = vec4f(${load("low")}.zw, ${load("high")}.xy);
      let own_entry = load_table(angles + j);
      let partner_entry = vec4f(load_table(angles + low).zw, load_table(angles + high).xy);
      let is_first_half = columns_of(j) < vec4u(2 * QUADS);
      let cosine = select(partner_entry, own_entry, is_first_half);
      let sine = TURN * select(own_entry, -partner_entry, is_first_half);
      ${store("j", `${load("j")} * cosine + partner * sine`)}
    }`;
}
