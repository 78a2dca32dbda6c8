/**
 * T5's relative positions: each score gets a bias by its head, and by how far the key lies from the query. Row
 * `reach + d` of the table is for a key d tokens after its query. Queries and keys are the same tokens, so no position is
 * loaded: a token's place among the others is its index or, as a KV cache needs, the near end of its causal span.
 */
import { type Binding, roundUp } from "../kernel.ts";
import type { AttentionSpec } from "./spec.ts";

/** The pieces that a bias adds to a flash kernel. Without one, each is empty. */
export class Bias {
  readonly binding: Binding | undefined;
  readonly sizes: Record<string, number>;

  constructor(
    private readonly spec: AttentionSpec,
    private readonly owns: "queries" | "keys",
  ) {
    const { biasReach, heads } = spec;
    this.binding = biasReach ? "read quads" : undefined;
    this.sizes = biasReach ? { reach: biasReach, bias_width: roundUp(heads, 4) } : {};
  }

  declarations(): string {
    return this.only(/* wgsl */ `
      fn bias_row(query: u32, key: u32) -> u32 {
        return u32(clamp(i32(key) - i32(query) + i32(params.reach), 0, 2 * i32(params.reach)));
      }
      fn bias_at(row: u32, head: u32) -> f32 { return load_bias((row * params.bias_width + head) / 4)[head % 4]; }`);
  }

  /** What to add to the score of own row r and `other`. */
  term(r: number, head: string): string {
    return this.only(` + bias_at(${this.row(r)}, ${head})`);
  }

  // The gradient leaves the queries' kernel as a whole table for each query, in `d_biases`, which starts as zeros.
  // Many keys share the first row and the last, so those two are summed in registers.

  startGradient(r: number): string {
    return this.only(`var d_far_${r} = vec2f(0);`);
  }

  addGradient(r: number, dScore: string): string {
    return this.only(/* wgsl */ `
      let row = ${this.row(r)};
      let is_far = vec2u(row) == vec2u(0, 2 * params.reach);
      d_far_${r} += select(vec2f(0), vec2f(${dScore}), is_far);
      if (is_real_${r} && sees_${r} && !any(is_far)) { store_d_biases(${cell(r, "row")}, ${dScore}); }`);
  }

  endGradient(r: number): string {
    const ends = [cell(r, "0"), cell(r, "2 * params.reach")];
    return this.only(
      ends.map((at, end) => `store_d_biases(${at}, load_d_biases(${at}) + d_far_${r}[${end}]);`).join("\n"),
    );
  }

  private row(r: number): string {
    const { causal } = this.spec;
    if (this.owns === "queries") return `bias_row(${causal ? `span_${r}.y - 1` : `token_${r}`}, other)`;
    return `bias_row(other, ${causal ? `span_${r}.x` : `token_${r}`})`;
  }

  private only(code: string): string {
    return this.binding ? code : "";
  }
}

function cell(r: number, row: string): string {
  return `(token_${r} * (2 * params.reach + 1) + ${row}) * params.bias_width + head`;
}
