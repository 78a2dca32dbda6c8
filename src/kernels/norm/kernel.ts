/**
 * RMSNorm and LayerNorm: y = x̂ · (gainOffset + gain) + bias, where x̂ = (x − mean) · scale.
 * RMSNorm is the case that takes the mean to be zero.
 */
import { type Kernel, quadsIn } from "../kernel.ts";
import type { Term } from "../reduce/kernel.ts";
import { eachOf, rowGrid, teamReduction } from "../rows.ts";
import type { Tuning } from "../tuning.ts";

export interface NormSpec {
  rows: number;
  width: number;
  eps: number;
  subtractsMean: boolean;
  /** 1 for a zero-centred gain, which starts at 0, and otherwise 0. */
  gainOffset: number;
  hasBias: boolean;
}

/** `stats` is [rows, 2]: each row's mean and scale, kept for the backward pass. */
export function normKernel(spec: NormSpec, tuning: Tuning): Kernel<"x" | "gain" | "bias" | "y" | "stats"> {
  const { rows, width, eps, subtractsMean, gainOffset, hasBias } = spec;
  const grid = rowGrid(tuning, rows, quadsIn(width));
  // The mean goes first because E[x²] − E[x]² cancels badly.
  const findMean = /* wgsl */ `
    var sum = vec4f(0);
    ${eachOf("quad", "params.quads")} { sum += load_x(start + quad); }
    let mean = team_sum(sum4(sum)) / f32(params.width);`;
  return {
    name: subtractsMean ? "layer-norm" : "rms-norm",
    buffers: {
      x: "read quads",
      gain: "read quads",
      bias: hasBias ? "read quads" : undefined,
      y: "write quads",
      stats: "write quads",
    },
    sizes: { width, quads: quadsIn(width) },
    scalars: { eps, gain_offset: gainOffset },
    grid,
    code: () => /* wgsl */ `
      ${teamReduction(grid, "sum")}

      // One team owns one row.
      fn run(row: u32) {
        let start = row * params.quads;
        ${subtractsMean ? findMean : "let mean = 0.0;"}
        var squares = vec4f(0);
        ${eachOf("quad", "params.quads")} {
          let centred = trim(load_x(start + quad) - mean, quad, params.width);
          squares += centred * centred;
        }
        let scale = inverseSqrt(team_sum(sum4(squares)) / f32(params.width) + params.eps);
        if (lane == 0) { store_stats(row, vec4f(mean, scale, 0, 0)); }
        ${eachOf("quad", "params.quads")} {
          let normed = trim((load_x(start + quad) - mean) * scale, quad, params.width);
          store_y(start + quad, normed * (params.gain_offset + load_gain(quad))${hasBias ? " + load_bias(quad)" : ""});
        }
      }`,
    flops: 5 * rows * width,
  };
}

/** With g = d_y · gain:  d_x = scale · (g − mean(g) − x̂ · mean(g · x̂)).  RMSNorm has no mean(g) term. */
export function normGradientKernel(spec: NormSpec, tuning: Tuning): Kernel<"x" | "gain" | "stats" | "d_y" | "d_x"> {
  const { rows, width, subtractsMean, gainOffset } = spec;
  const grid = rowGrid(tuning, rows, quadsIn(width));
  const loadTerms = /* wgsl */ `
    let normed = (load_x(start + quad) - stats.x) * stats.y;
    let g = load_d_y(start + quad) * (params.gain_offset + load_gain(quad));`;
  return {
    name: subtractsMean ? "layer-norm-dx" : "rms-norm-dx",
    buffers: { x: "read quads", gain: "read quads", stats: "read quads", d_y: "read quads", d_x: "write quads" },
    sizes: { width, quads: quadsIn(width) },
    scalars: { gain_offset: gainOffset },
    grid,
    code: () => /* wgsl */ `
      ${teamReduction(grid, "sum")}

      // One team owns one row.
      fn run(row: u32) {
        let start = row * params.quads;
        let stats = load_stats(row);
        var sum = vec4f(0);
        var along = vec4f(0);
        ${eachOf("quad", "params.quads")} {
          ${loadTerms}
          sum += g;
          along += g * normed;
        }
        let mean_g = ${subtractsMean ? "team_sum(sum4(sum)) / f32(params.width)" : "0.0"};
        let mean_along = team_sum(sum4(along)) / f32(params.width);
        ${eachOf("quad", "params.quads")} {
          ${loadTerms}
          store_d_x(start + quad, trim(stats.y * (g - mean_g - normed * mean_along), quad, params.width));
        }
      }`,
    flops: 10 * rows * width,
  };
}

export const GAIN_GRADIENT: Term<"x" | "stats" | "d_y"> = {
  name: "norm-dgain",
  buffers: { x: "read quads", stats: "read quads", d_y: "read quads" },
  expression: "load_d_y(at) * (load_x(at) - load_stats(row).x) * load_stats(row).y",
};
