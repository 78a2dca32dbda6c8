/**
 * The frame of all three flash kernels. An invocation keeps a few rows of one head in registers, and sweeps over
 * the rows of the other side that they can see. No score outlives one pass of that loop.
 */

import { ceilDiv, type Grid, oneThreadEach, oneWorkgroupEach, unroll } from "../kernel.ts";
import { Bias } from "./bias.ts";
import type { AttentionSpec, AttentionVariant, Window } from "./spec.ts";

const STAGED_TEAM = 64;
const WORKGROUP_MEMORY_QUADS = 1024;

/** A vector of the swept side: its name, its buffer, and the index of its first quad in row `other`. */
interface Swept {
  name: string;
  buffer: string;
  start: string;
}

export class Sweep {
  readonly grid: Grid;
  readonly bias: Bias;
  readonly sizes: Record<string, number>;
  /** The multiply-adds of one product of a query's and a key's length, over all the visible pairs. */
  readonly flopsPerProduct: number;
  private readonly quads: number;

  constructor(
    spec: AttentionSpec,
    private readonly variant: AttentionVariant,
    owns: "queries" | "keys",
    window: Window,
  ) {
    const { sequences, queryLength, keyLength, heads, kvHeads, headDim, causal } = spec;
    const [ownLength, otherLength] = owns === "queries" ? [queryLength, keyLength] : [keyLength, queryLength];
    const ownHeads = owns === "queries" ? heads : kvHeads;
    const tiles = ceilDiv(ownLength, variant.rows * (variant.staged ? STAGED_TEAM : 1));
    const tasks = sequences * tiles * ownHeads;
    this.quads = headDim / 4;
    this.bias = new Bias(spec, owns);
    this.grid = variant.staged ? oneWorkgroupEach(tasks, STAGED_TEAM) : oneThreadEach(tasks, 32);
    this.sizes = {
      tiles,
      heads,
      kv_heads: kvHeads,
      own_heads: ownHeads,
      own_length: ownLength,
      other_length: otherLength,
      window_start: window.start,
      window_end: window.end,
      ...this.bias.sizes,
    };
    this.flopsPerProduct = (causal ? 1 : 2) * sequences * heads * ownLength * (window.end - window.start) * headDim;
  }

  /** Repeats `lines` for each own row. */
  rows(lines: (row: number) => string): string {
    return unroll(this.variant.rows, lines);
  }

  /** Repeats `line` for each quad of a head. */
  eachQuad(line: (quad: number) => string): string {
    return unroll(this.quads, line);
  }

  /** The dot product of two vectors held as `left_0`, `left_1`, … */
  dot(left: string, right: string): string {
    return `sum4(${unroll(this.quads, (quad) => `${left}_${quad} * ${right}_${quad}`, " + ")})`;
  }

  declarations(): string {
    const staging = /* wgsl */ `
      const STAGED_ROWS = ${Math.min(32, Math.floor(WORKGROUP_MEMORY_QUADS / (2 * this.quads)))}u;
      var<workgroup> stage: array<array<vec4f, STAGED_ROWS * QUADS>, 2>;`;
    return /* wgsl */ `
      const ROWS = ${this.variant.rows}u;
      const QUADS = ${this.quads}u;
      ${this.variant.staged ? staging : ""}

      fn q_start(token: u32, head: u32) -> u32 { return (token * params.heads + head) * QUADS; }
      fn k_start(token: u32, kv_head: u32) -> u32 { return (2 * token * params.kv_heads + kv_head) * QUADS; }
      fn v_start(token: u32, kv_head: u32) -> u32 { return k_start(token, params.kv_heads + kv_head); }
      ${this.bias.declarations()}`;
  }

  /** Names `head` and, for each own row r, `token_r` and `is_real_r`: rows past the end repeat the last one. */
  start(): string {
    return /* wgsl */ `
      let head = task % params.own_heads;
      let sequence = task / params.own_heads / params.tiles;
      let team_first = sequence * params.own_length + task / params.own_heads % params.tiles * TEAM * ROWS;
      let last = (sequence + 1) * params.own_length - 1;
      let others = sequence * params.other_length;
      ${this.rows(
        (r) => /* wgsl */ `
          let is_real_${r} = team_first + lane * ROWS + ${r} <= last;
          let token_${r} = min(team_first + lane * ROWS + ${r}, last);
          let span_${r} = others + vec2u(load_spans(2 * token_${r}), load_spans(2 * token_${r} + 1));`,
      )}
      // Spans only move forward, so the team's first and last rows bound them all.
      let sweep_start = others + max(load_spans(2 * team_first), params.window_start);
      let sweep_end = others + min(load_spans(2 * min(team_first + TEAM * ROWS - 1, last) + 1), params.window_end);`;
  }

  /** The loop. `body` sees the token `other`, the two swept vectors, and `sees_r` for each own row r. */
  loop(swept: readonly [Swept, Swept], body: string): string {
    const visit = (load: (vector: Swept, index: number, quad: number) => string): string => /* wgsl */ `
      ${swept.map((vector, i) => this.eachQuad((j) => `let ${vector.name}_${j} = ${load(vector, i, j)};`)).join("\n")}
      ${this.rows((r) => `let sees_${r} = span_${r}.x <= other && other < span_${r}.y;`)}
      ${body}`;
    if (!this.variant.staged) {
      return /* wgsl */ `
        for (var other = sweep_start; other < sweep_end; other++) {
          ${visit(({ buffer, start }, _, quad) => `load_${buffer}(${start} + ${quad})`)}
        }`;
    }
    return /* wgsl */ `
      for (var first = sweep_start; first < sweep_end; first += STAGED_ROWS) {
        let count = min(STAGED_ROWS, sweep_end - first);
        for (var slot = lane; slot < count * QUADS; slot += TEAM) {
          let other = first + slot / QUADS;
          ${swept.map(({ buffer, start }, i) => `stage[${i}][slot] = load_${buffer}(${start} + slot % QUADS);`).join("\n")}
        }
        workgroupBarrier();
        for (var other = first; other < first + count; other++) {
          ${visit((_, index, quad) => `stage[${index}][(other - first) * QUADS + ${quad}]`)}
        }
        workgroupBarrier();
      }`;
  }
}

/** What the kernels that own queries sweep over. They name the group's head `kv_head`. */
export const KEYS_AND_VALUES = [
  { name: "k", buffer: "kv", start: "k_start(other, kv_head)" },
  { name: "v", buffer: "kv", start: "v_start(other, kv_head)" },
] as const;
